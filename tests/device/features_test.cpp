#include <thaw/thaw.h>

#include "device/watching.h"

namespace thaw::testing {
namespace {

using torch::Tensor;

struct CountingImpl : torch::nn::Module {
  torch::nn::Linear inner = register_module("inner", torch::nn::Linear(3, 3));
  int calls = 0;

  Tensor forward(const Tensor& x) { return ++calls, inner(x).tanh(); }
};
THAW_MODULE(Counting);

at::Generator generator_of(torch::Device where) {
  return at::globalContext().defaultGenerator(where);
}

}  // namespace

TEST_CASE("a gradient hook has the DeviceScope of the forward, on the device's own thread") {
  const DeviceScope scope(second_device);
  Counting model;
  model->to(second_device);
  std::optional<torch::Device> seen;
  std::thread::id thread;
  const auto hook = on_output_gradient(model, "inner", [&](const Call&, const Tensor&) {
    seen = current_device();
    thread = std::this_thread::get_id();
  });
  model(torch::ones({3}, second_device)).sum().backward();
  CHECK(seen == second_device);
  CHECK(thread != std::this_thread::get_id());
}

TEST_CASE("a resume on another device says that it is not exact") {
  const TempDir folder;
  torch::nn::Linear model(2, 2);
  model->to(device);
  const Checkpointer checkpoints(folder.path(), model);
  checkpoints.save({.step = 1});
  const auto said_on = [&](torch::Device place) {
    const LogCapture log;
    model->to(place);
    REQUIRE(checkpoints.resume());
    return std::accumulate(log.lines.begin(), log.lines.end(), std::string());
  };
  using Catch::Matchers::ContainsSubstring;
  CHECK_THAT(said_on(device), !ContainsSubstring("bit-exact"));
  CHECK_THAT(said_on(second_device), ContainsSubstring("is now on simulated:1"));
}

TEST_CASE("the cache computes a device's misses together") {
  torch::nn::Sequential model(Counting(), torch::nn::Linear(3, 1));
  model->to(device);
  const auto frozen = freeze(model, "0");
  FrozenCache cache(model, "0");
  const Tensor x = torch::randn({16, 3}, device);
  const auto run = [&](int64_t first) {
    return cache.run(torch::arange(first, first + 8),
                     [&] { return model->forward(x.narrow(0, first, 8)); });
  };
  run(0);
  int& calls = model[0]->as<CountingImpl>()->calls;
  calls = 0;
  Tensor result;
  // Its keys are made of the input, which is fetched in one piece.
  CHECK(waits_in([&] { result = run(8); }) == Names{"a copy to the host"});
  run(4);
  CHECK(calls == 1);
  CHECK_CLOSE(result, model->forward(x.narrow(0, 8, 8)), 1e-6);
}

TEST_CASE("the cache on a device is never stale, though it does not read the weights") {
  torch::nn::Sequential model(Counting(), torch::nn::Linear(3, 1));
  model->to(device);
  const LogCapture quiet;
  Freezer freezer(model, FreezeSchedule::unfreeze_at({{"0", {{1, 2}}}}));
  FrozenCache cache(model, "0");
  const Tensor x = torch::randn({4, 3}, device);
  const auto run = [&] { return cache.run(torch::arange(4), [&] { return model->forward(x); }); };
  run();

  // libtorch's SGD does not count its writes.
  freezer.apply(1);
  model->forward(x).sum().backward();
  torch::optim::SGD(model->parameters(), 0.1).step();
  freezer.apply(2);
  CHECK_CLOSE(run(), model->forward(x), 1e-6);

  model->parameters().front().data().mul_(2);
  CHECK_FAILS(run(), "Call clear() after that");
  cache.clear();
  CHECK_CLOSE(run(), model->forward(x), 1e-6);
}

TEST_CASE("blocks on two devices are recomputed at once, each with its own masks") {
  const bool forks = GENERATE(false, true);
  const auto gradients = [&](bool recomputes) {
    RngTracker rng;
    rng.add("noise", 5);
    Tensors inputs, results;
    Tensor loss = torch::zeros({});
    for (const torch::Device where : {device, second_device}) {
      generator_of(where).set_current_seed(where.index());
    }
    for (const torch::Device where : {device, second_device}) {
      const auto block = [&](Tensor x) {
        const auto fork =
            std::unique_ptr<RngFork>(forks ? new RngFork(rng.fork("noise")) : nullptr);
        for (int i = 0; i < 4; ++i) {
          x = torch::dropout(x, 0.1, true).sin();
          std::this_thread::sleep_for(std::chrono::milliseconds(2));
        }
        return x;
      };
      Tensor x = inputs.emplace_back(torch::ones({64}, torch::device(where).requires_grad(true)));
      for (int i = 0; i < 3; ++i) x = recomputes ? recompute(block, x) : block(x);
      loss = loss + x.sum().cpu();
    }
    loss.backward();
    for (const Tensor& x : inputs)
      results.insert(results.end(), {x.grad().cpu(), torch::rand_like(x).cpu()});
    return torch::cat(results);
  };
  CHECK_SAME(gradients(true), gradients(false));
}

TEST_CASE("a replay leaves the generator of another device to the thread that uses it") {
  const auto draw = [] { return torch::rand({4}, second_device).cpu(); };
  generator_of(second_device).set_current_seed(1);
  const Tensors expected{draw(), draw(), draw()};
  generator_of(second_device).set_current_seed(1);
  Tensors drawn;
  const auto block = [&](const Tensor& x) {
    std::thread([&] { drawn.push_back(draw()); }).join();
    return torch::dropout(x, 0.5, true).sin();
  };
  recompute(block, torch::ones({8}, torch::device(device).requires_grad(true))).sum().backward();
  drawn.push_back(draw());
  CHECK_SAME(torch::cat(drawn), torch::cat(expected));
}

TEST_CASE("a block that gives another result the second time fails on the device") {
  double factor = 1;
  const Tensor y = recompute([&](const Tensor& x) { return (x * factor).exp(); },
                             torch::ones({8}, torch::device(device).requires_grad(true)));
  factor = 2;
  CHECK_FAILS(y.sum().backward(), "another result the second time");
}

}  // namespace thaw::testing
