// A recomputed block replays as it first ran, whatever has changed since.
#include <random>

#include <thaw/freeze/freezer.h>
#include <thaw/hooks/nn.h>
#include <thaw/ops/linear.h>
#include <thaw/recompute/recompute.h>

#include "support/testing.h"

namespace replay_tests {

namespace nn = torch::nn;
using torch::Tensor;

struct BlockImpl : nn::Module {
  Tensor forward(const Tensor& x) { return layers->forward(x); }
  nn::Sequential layers =
      register_module("layers", nn::Sequential(nn::ReLU(nn::ReLUOptions(true)), nn::Linear(4, 4),
                                               nn::Dropout(0.3), nn::BatchNorm1d(4), nn::Tanh()));
};
THAW_MODULE(Block);

/// `step` returns a loss. Its gradients must have the same bits with the block recomputed.
void check_same_gradients(const std::function<Tensor(Block&, const Tensor& x)>& step) {
  const auto gradients = [&](bool recomputes) {
    torch::manual_seed(0);
    Block block;
    const Tensor leaf = torch::randn({6, 4}, torch::requires_grad());
    const auto handle = recomputes ? thaw::recompute_modules(block, "") : thaw::HookHandle();
    step(block, leaf).backward();
    std::vector<Tensor> all = {leaf.grad().flatten()};
    for (const auto& parameter : block->parameters()) {
      if (parameter.grad().defined()) all.push_back(parameter.grad().flatten());
    }
    return torch::cat(all);
  };
  CHECK_SAME(gradients(true), gradients(false));
}

thaw::HookHandle steer(Block& block) {
  return thaw::on_output(block, "layers.1",
                         [](const thaw::Call&, Tensor y) { return y.flip(1) + 1; });
}

TEST_CASE("a block is replayed with the hooks that it had") {
  thaw::HookHandle kept;
  check_same_gradients([&](Block& block, const Tensor& x) {
    const Tensor clean = block(x + 0);
    kept = steer(block);
    return (clean * block(x + 1)).sum();
  });
  check_same_gradients([](Block& block, const Tensor& x) {
    const auto hook = steer(block);
    return block(x + 0).square().sum();
  });
}

TEST_CASE("a block is replayed with the modes and the frozen set that it had") {
  check_same_gradients([](Block& block, const Tensor& x) {
    const auto frozen = thaw::freeze(block);
    return block(x + 0).square().sum();
  });
  check_same_gradients([](Block& block, const Tensor& x) {
    const Tensor y = block(x + 0);
    block->eval();
    return (y * block(x + 1)).sum();
  });
}

TEST_CASE("a block is replayed with the numbers of a generator of its own") {
  const auto generator = at::detail::createCPUGenerator(1);
  const auto reference = generator.clone();
  const Tensor x = torch::ones({5}, torch::requires_grad());
  thaw::recompute([&](const Tensor& in) { return in * torch::randn({5}, generator); }, x)
      .sum()
      .backward();
  CHECK_SAME(x.grad(), torch::randn({5}, reference));
  CHECK_SAME(torch::randn({5}, generator), torch::randn({5}, reference));
}

TEST_CASE("a block that changes its input in place frees it with the graph") {
  Block block;
  check_same_gradients([](Block& own, const Tensor& leaf) {
    const Tensor x = leaf + 0;
    return (own(x) + x).square().sum();
  });
  auto memory = [&] {
    const Tensor x = torch::randn({6, 4}, torch::requires_grad()) + 0;
    thaw::recompute(block, x);
    return x.storage().getWeakStorageImpl();
  }();
  CHECK(memory.expired());
}

TEST_CASE("a replay that gives another result is refused") {
  const Tensor weight = torch::ones({3}, torch::requires_grad());
  double scale = 1;
  std::mt19937 engine;
  bool draws = false;
  const auto block = [&] { return (weight * scale + (draws ? engine() % 1000 : 0)).sin(); };
  Tensor y = thaw::recompute(block);
  SECTION("a captured number has changed") { scale = 2; }
  SECTION("a weight was written through data()") { weight.data().add_(1); }
  SECTION("its random numbers are not libtorch's") {
    draws = true;
    y = thaw::recompute(block);
  }
  CHECK_FAILS(y.sum().backward(), "it gave another result");
}

TEST_CASE("a replay that differs only in a side output is refused") {
  const Tensor x = torch::ones({3}, torch::requires_grad());
  double scale = 1;
  Tensor side;
  const Tensor y = thaw::recompute([&] {
    side = (x * scale).square();
    return x.sin();
  });
  const Tensor loss = (y + side).sum();
  scale = 2;
  CHECK_FAILS(loss.backward(), "it gave another result");
}

struct CountingImpl : nn::Module {
  Tensor forward(Tensor& x, int& count) { return x.sin() * ++count; }
};
THAW_MODULE(Counting);

TEST_CASE("a forward that can change its caller's variables runs once") {
  const thaw::testing::LogCapture log;
  Counting module;
  const auto handle = thaw::recompute_modules(module, "");
  Tensor x = torch::zeros({1}, torch::requires_grad());
  int count = 0;
  module->forward(x, count).sum().backward();
  CHECK(count == 1);
  CHECK(log.lines.size() == 1);
}

}  // namespace replay_tests

TEST_CASE("a block is replayed with the exact rows that it first ran with") {
  std::vector<bool> exact;
  const auto block = [&](const torch::Tensor& x) {
    exact.push_back(thaw::ops::ExactRowsScope::is_active());
    return x.sin();
  };
  torch::Tensor y;
  {
    const thaw::ops::ExactRowsScope rows;
    y = thaw::recompute(block, torch::ones({2}, torch::requires_grad()));
  }
  y.sum().backward();
  CHECK(exact == std::vector{true, true});
}
