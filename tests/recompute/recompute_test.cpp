#include <thaw/core/autocast.h>
#include <thaw/core/error.h>
#include <thaw/core/tree.h>
#include <thaw/hooks/hookable.h>
#include <thaw/probe/probe.h>
#include <thaw/random/state.h>
#include <thaw/random/tracker.h>
#include <thaw/recompute/recompute.h>

#include "support/testing.h"

namespace {

using torch::Tensor;
using Tensors = std::vector<Tensor>;

struct NoisyBlockImpl : torch::nn::Module {
  torch::nn::Linear up = register_module("up", torch::nn::Linear(4, 6));
  torch::nn::BatchNorm1d norm = register_module("norm", torch::nn::BatchNorm1d(6));
  torch::nn::Dropout dropout = register_module("dropout", torch::nn::Dropout(0.3));
  torch::nn::Linear down = register_module("down", torch::nn::Linear(6, 4));
  int calls = 0;

  Tensor forward(const Tensor& x) {
    ++calls;
    return x + down(dropout(torch::tanh(norm(up(x)))));
  }
};
THAW_MODULE(NoisyBlock);

struct NoisyStackImpl : torch::nn::Module {
  NoisyBlock first = register_module("first", NoisyBlock());
  NoisyBlock second = register_module("second", NoisyBlock());

  Tensor forward(const Tensor& x) { return second(first(x)); }
};
THAW_MODULE(NoisyStack);

/// Calls a function plainly, or recomputed.
struct Caller {
  bool recomputes;

  template <class Function, class... Args>
  auto operator()(Function function, Args... args) const {
    return recomputes ? thaw::recompute(function, args...) : function(args...);
  }
};

/// Runs `experiment` plainly and recomputed. Its results, and the gradients, buffers and default
/// generator that it leaves, must have the same bits.
void check_unchanged_by_recomputation(
    const std::function<Tensors(Caller call, NoisyStack& model, Tensor x)>& experiment) {
  const auto outcome = [&](bool recomputes) {
    torch::manual_seed(0);
    NoisyStack model;
    auto results = experiment({recomputes}, model, torch::randn({5, 4}));
    for (const auto& parameter : model->parameters()) {
      if (parameter.grad().defined()) results.push_back(parameter.grad());
    }
    for (const auto& buffer : model->buffers()) results.push_back(buffer);
    results.push_back(torch::rand({3}));
    return results;
  };
  const auto plain = outcome(false);
  const auto recomputed = outcome(true);
  REQUIRE(recomputed.size() == plain.size());
  for (size_t i = 0; i < plain.size(); ++i) {
    CAPTURE(i);
    CHECK_SAME(recomputed[i], plain[i]);
  }
}

Tensor train_on(const Tensor& output) {
  output.square().sum().backward();
  return output;
}

}  // namespace

TEST_CASE("a recomputed block has the same masks, gradients and BatchNorm statistics") {
  const bool frozen_input = GENERATE(false, true);
  check_unchanged_by_recomputation([&](Caller call, NoisyStack& model, Tensor x) -> Tensors {
    x.requires_grad_(!frozen_input);
    const auto hidden = call(model->first, x);
    const auto y = train_on(call([&](const Tensor& in) { return model->second(in); }, hidden));
    CHECK(model->first->calls == (call.recomputes ? 2 : 1));
    CHECK(model->first->norm->num_batches_tracked.item<int64_t>() == 1);
    return {y, frozen_input ? x : x.grad()};
  });
}

TEST_CASE("a block may be recomputed twice in one graph, and inside another") {
  check_unchanged_by_recomputation([](Caller call, NoisyStack& model, Tensor x) -> Tensors {
    const auto twice = [&, call](const Tensor& in) { return call(model->first, model->first(in)); };
    return {train_on(call(model->first, call(twice, x)))};
  });
}

TEST_CASE("named streams give the same masks again and end where they would have") {
  check_unchanged_by_recomputation([](Caller call, NoisyStack& model, Tensor x) -> Tensors {
    thaw::RngTracker rng;
    for (const auto* name : {"outer", "forked", "drawn", "lent"}) {
      rng.add(name, thaw::derive_seed(1, name));
    }
    const auto lent = rng.generator("lent");
    const auto block = [&](Tensor in) {
      in = model->first(in) * rng.randn({4}, "drawn") * torch::rand({4}, lent);
      auto scope = rng.fork("forked");
      return model->second(in) * rng.rand({4}, "outer");
    };
    {
      auto scope = rng.fork("outer");
      x = call(block, x);
    }
    x = call(block, x);
    Tensors results{rng.rand({2}, "forked")};
    auto scope = rng.fork("drawn");
    results.push_back(train_on(x));
    for (const auto& name : rng.names()) results.push_back(rng.rand({2}, name));
    return results;
  });
}

TEST_CASE("a block sees the buffers of its first run, and its writes count once") {
  check_unchanged_by_recomputation([](Caller call, NoisyStack& model, Tensor x) -> Tensors {
    const auto scales = torch::ones({2, 4});
    const auto block = [&](const Tensor& in) {
      scales[1].mul_(2).add_(in.detach().mean());
      return model->first(in * scales.sum(0));
    };
    return {train_on(call(block, call(block, x))), scales};
  });
}

TEST_CASE("recomputation follows the autocast of the forward pass") {
  const bool in_forward = GENERATE(true, false);
  check_unchanged_by_recomputation([&](Caller call, NoisyStack& model, Tensor x) -> Tensors {
    {
      const thaw::AutocastScope autocast(torch::kCPU,
                                         in_forward ? torch::kBFloat16 : torch::kFloat);
      x = call(model->first->up, call(model->first, model->first(x)));
    }
    CHECK(x.scalar_type() == (in_forward ? torch::kBFloat16 : torch::kFloat));
    const thaw::AutocastScope autocast(torch::kCPU, in_forward ? torch::kFloat : torch::kBFloat16);
    return {train_on(x)};
  });
}

TEST_CASE("second derivatives and repeated backward passes go through a recomputed block") {
  check_unchanged_by_recomputation([](Caller call, NoisyStack& model, Tensor x) -> Tensors {
    const auto y = call(model->first, x.requires_grad_()).square().sum();
    const auto slope = torch::autograd::grad({y}, {x}, {}, true, true)[0];
    slope.square().sum().backward({}, true);
    y.backward();
    return {slope, x.grad()};
  });
}

TEST_CASE("a recomputed block may take a gradient itself") {
  check_unchanged_by_recomputation([](Caller call, NoisyStack& model, Tensor x) -> Tensors {
    const auto force = [&](const Tensor& in) {
      return torch::autograd::grad({model->first(in).square().sum()}, {in}, {}, true, true)[0];
    };
    return {train_on(call(force, x.requires_grad_()))};
  });
}

TEST_CASE("a recomputed function takes and returns any types") {
  const auto x = torch::tensor({1.0, 2.0}, torch::requires_grad());
  const auto [power, label] = thaw::recompute(
      [](const Tensors& in, int n) { return std::pair(in[0].pow(n), std::to_string(n)); },
      Tensors{x}, 3);
  Tensor square;
  thaw::recompute([&] { square = x * x; });
  (power + square).sum().backward();
  CHECK(label == "3");
  CHECK_SAME(x.grad(), torch::tensor({5.0, 16.0}));
}

TEST_CASE("a TorchScript module is recomputed") {
  torch::jit::Module script("script");
  script.define("def forward(self, x):\n  return torch.tanh(torch.sigmoid(x * x) * x + 1) * x\n");
  const auto run = [&](const Tensor& in) { return script.forward({in}).toTensor(); };
  const auto x = torch::randn({5}, torch::requires_grad());
  const auto plain = torch::tanh(torch::sigmoid(x * x) * x + 1) * x;
  const auto expected = torch::autograd::grad({plain.sum()}, {x})[0];
  for (int step = 0; step < 4; ++step) {
    CHECK_CLOSE(torch::autograd::grad({thaw::recompute(run, x).sum()}, {x})[0], expected, 1e-6);
  }
}

TEST_CASE("activations are freed after the forward pass, and inputs with the graph") {
  const bool runs_backward = GENERATE(true, false);
  using WeakMemory = c10::weak_intrusive_ptr<c10::StorageImpl>;
  std::vector<WeakMemory> activations;
  const auto block = [&](const Tensor& in) {
    const auto activation = in.exp();
    activations.push_back(activation.storage().getWeakStorageImpl());
    return activation.sin();
  };
  const auto leaf = torch::ones({3}, torch::requires_grad());
  auto input = leaf + 1;
  const auto input_memory = input.storage().getWeakStorageImpl();
  auto output = thaw::recompute(block, std::move(input));
  CHECK(activations.at(0).expired());
  CHECK_FALSE(input_memory.expired());
  if (runs_backward) {
    output.sum().backward();
    CHECK(activations.at(1).expired());
  } else {
    output.reset();
  }
  CHECK(input_memory.expired());
}

TEST_CASE("without gradients a block runs once") {
  NoisyBlock block;
  const c10::InferenceMode inference;
  CHECK_FALSE(thaw::recompute(block, torch::ones({2, 4})).requires_grad());
  CHECK(block->calls == 1);
}

TEST_CASE("what would give wrong gradients is an error") {
  NoisyBlock block;
  const auto x = torch::randn({5, 4}, torch::requires_grad()) * 1;
  SECTION("a bias, which autograd does not save, changes before the backward pass") {
    const auto y = thaw::recompute(block, x);
    block->up->bias.detach().add_(1);
    CHECK_FAILS(train_on(y), "a tensor of shape [6] that the block reads was modified in place");
  }
  SECTION("the mode of a module that a lambda captures changes before the backward pass") {
    const auto y = thaw::recompute([&] { return block(x); });
    block->eval();
    CHECK_FAILS(train_on(y), "ran differently the second time");
  }
  SECTION("the block overwrites a tensor that it saved") {
    const auto y = thaw::recompute([](const Tensor& in) { return in.exp().add_(1); }, x);
    CHECK_FAILS(train_on(y), "that the backward pass needs has been modified in place");
  }
  SECTION("a hook that will not run again draws from the default generator") {
    const auto hook =
        thaw::on_input(block, "", [](const thaw::Call&, Tensor) { torch::randperm(3); });
    CHECK_FAILS(thaw::recompute(block, x), "a hook that only looks, draws from the default");
  }
  SECTION("the block overwrites a tensor that it captures") {
    CHECK_FAILS(thaw::recompute([&] { return x.relu_(); }),
                "modifies a tensor of shape [5, 4] in place");
  }
}

TEST_CASE("a block that throws the second time leaves buffers and generators as they were") {
  NoisyBlock block;
  const auto y = thaw::recompute([&] {
    auto out = block(torch::randn({5, 4}));
    if (block->calls == 2) throw std::runtime_error("second run");
    return out;
  });
  block->norm(torch::randn({5, 6}));
  const auto mean = block->norm->running_mean.clone();
  const auto random = thaw::RngState::capture();
  CHECK_FAILS(train_on(y), "second run");
  CHECK_SAME(block->norm->running_mean, mean);
  CHECK(thaw::RngState::capture() == random);
}

TEST_CASE("selected modules are recomputed while the handle lives") {
  check_unchanged_by_recomputation([](Caller call, NoisyStack& model, Tensor x) -> Tensors {
    auto handle = thaw::recompute_modules(model, "*");
    if (!call.recomputes) handle.remove();
    const auto y = train_on(model(x));
    CHECK(model->second->calls == (call.recomputes ? 2 : 1));
    return {y};
  });
}

TEST_CASE("a module that cannot be recomputed is refused in the name of the call") {
  torch::nn::Module model;
  model.register_module("stock", torch::nn::ReLU());
  CHECK_FAILS(thaw::recompute_modules(model, "stock"), "thaw::recompute_modules: ");
  CHECK_FAILS(thaw::recompute_modules(model, "stok"), "thaw::recompute_modules: no module");
}

TEST_CASE("the children of a stock Sequential are recomputed, also after the handle is gone") {
  check_unchanged_by_recomputation([](Caller call, NoisyStack& model, Tensor x) -> Tensors {
    const auto& block = model->first;
    torch::nn::Sequential layers(block->up, block->norm, block->dropout, block->down);
    {
      const auto handle =
          call.recomputes ? thaw::recompute_modules(layers, "*") : thaw::HookHandle();
      x = layers->forward(x);
    }
    return {train_on(x)};
  });
}

TEST_CASE("inside a recomputed block, hooks that replace run again and probes do not") {
  check_unchanged_by_recomputation([](Caller call, NoisyStack& model, Tensor x) -> Tensors {
    int looks = 0;
    Tensor penalty;
    const auto look = thaw::on_output(model, "first", [&](const thaw::Call&, Tensor y) {
      penalty = y.exp().mean();
      ++looks;
    });
    const auto edit =
        thaw::on_output(model, "first", [](const thaw::Call&, Tensor y) { return y.sin(); });
    auto probe = thaw::probe(model, {"first", "second.up"});
    const auto y = call(model, x);
    const auto hidden = probe["first"];
    (y.sum() + penalty + hidden.square().sum() + probe["second.up"].square().sum()).backward();
    CHECK(looks == 1);
    CHECK(probe["first"].is_same(hidden));
    return {y, hidden};
  });
}

TEST_CASE("a block on the GPU is recomputed with the same masks", "[cuda]") {
  const auto device = thaw::testing::cuda_device();
  check_unchanged_by_recomputation([&](Caller call, NoisyStack& model, Tensor x) -> Tensors {
    model->to(device);
    at::Generator(at::globalContext().defaultGenerator(device)).set_current_seed(0);
    thaw::RngTracker rng;
    rng.add("second", 1);
    const auto block = [&](const Tensor& in) {
      const auto hidden = model->first(in);
      auto scope = rng.fork("second");
      return model->second(hidden);
    };
    return {train_on(call(block, x.to(device))), torch::rand({2}, device),
            rng.rand({2}, "second", device)};
  });
}
