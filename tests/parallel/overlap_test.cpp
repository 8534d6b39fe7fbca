// DataParallel::backward, which exchanges gradients during the pass.
#include <thaw/thaw.h>

#include "parallel/counting_ranks.h"

namespace {

using thaw::parallel::DataParallel;
using thaw::testing::CountingRanks;
using thaw::testing::shared_world;
using torch::Tensor;

/// The head is registered first, and only row 0 goes through "rare".
struct Tower : torch::nn::Module {
  torch::nn::Linear head = register_module("head", torch::nn::Linear(8, 1));
  torch::nn::Embedding table = register_module("table", torch::nn::Embedding(40, 8));
  torch::nn::Linear lower = register_module("lower", torch::nn::Linear(8, 8));
  torch::nn::Linear rare = register_module("rare", torch::nn::Linear(8, 8));
  torch::nn::Linear idle = register_module("idle", torch::nn::Linear(2, 2));

  Tensor loss(int64_t row) {
    const Tensor hidden = lower(table(torch::tensor({row, row + 5}).to(lower->weight.device())));
    return head(row == 0 ? rare(hidden.tanh()) : hidden.tanh()).sub(1).square().mean();
  }
};

/// Batches of 1 to 7 rows, each a pass of its own, with a loss scale. "lower" thaws at step 3.
Tensor train_tower(const thaw::Ranks& ranks, bool overlaps, int64_t bucket_bytes,
                   torch::Device device = torch::kCPU) {
  const thaw::testing::LogCapture quiet;
  torch::manual_seed(0);
  Tower model;
  model.to(device);
  thaw::Freezer freezer(model, thaw::FreezeSchedule::unfreeze_at({{"lower", 3}}));
  const DataParallel parallel(ranks, model, {.bucket_bytes = bucket_bytes});
  torch::optim::SGD optimizer(model.parameters(), 0.05);
  thaw::GradScaler scaler;
  Tensor bytes = torch::zeros({1});
  for (int64_t step = 0; step < 7; ++step) {
    freezer.apply(step);
    optimizer.zero_grad(/*set_to_none=*/step % 2 == 0);
    std::vector<int64_t> batch(step + 1);
    std::iota(batch.begin(), batch.end(), step % 3 == 1 ? 1 : 0);
    const auto rows = ranks.share(batch);
    Tensor last;
    for (const int64_t row : rows) {
      if (last.defined()) scaler.scale(last).backward();
      last = model.loss(row) / std::ssize(rows);
    }
    last = scaler.scale(last);
    if (!overlaps && last.defined()) last.backward();
    const auto weight = static_cast<double>(rows.size());
    bytes += overlaps ? parallel.backward(last, weight) : parallel.average_gradients(weight);
    CHECK_FALSE(model.idle->weight.grad().defined());
    thaw::clip_gradient_norm(model.parameters(), 0.5);
    scaler.step(optimizer);
  }
  return torch::cat({torch::nn::utils::parameters_to_vector(model.parameters()).cpu(), bytes});
}

/// Passes a tensor on, and lets `in_backward` make its gradient.
struct Meddle : torch::autograd::Function<Meddle> {
  static inline std::function<Tensor(const Tensor&)> in_backward;

  static Tensor forward(torch::autograd::AutogradContext* /*context*/, const Tensor& x) {
    return x.clone();
  }
  static thaw::Tensors backward(torch::autograd::AutogradContext* /*context*/,
                                const thaw::Tensors& gradients) {
    return {in_backward(gradients[0])};
  }
};

struct Pair : torch::nn::Module {
  Tensor upper = register_parameter("upper", torch::ones({2}));
  Tensor lower = register_parameter("lower", torch::ones({2}));

  /// The gradient of each is the rank plus one.
  Tensor loss() const { return (Meddle::apply(lower) * upper).sum() * (shared_world().rank() + 1); }
  static Tensor mean() { return torch::full({2}, (shared_world().size() + 1) / 2.0); }
};

}  // namespace

TEST_CASE("backward gives the bits and the bytes of average_gradients", "[.all-ranks]") {
  const int64_t bucket_bytes = GENERATE(1, 300, 1 << 20);
  const Tensor during = train_tower(shared_world(), true, bucket_bytes);
  CHECK_SAME(during, train_tower(shared_world(), false, bucket_bytes));
  CHECK_SAME(during, train_tower(CountingRanks(), true, bucket_bytes));
  const Tensor alone = train_tower(thaw::OneProcess(), true, bucket_bytes);
  CHECK_CLOSE(during.slice(0, 0, -1), alone.slice(0, 0, -1), 1e-5);
}

TEST_CASE("a gradient is summed while the pass goes on, and only in the last pass",
          "[.all-ranks]") {
  const CountingRanks ranks;
  const Pair model;  // The order of its parameters is not that of backward.
  const DataParallel parallel(ranks, model, {.bucket_bytes = 1});
  Meddle::in_backward = [](const Tensor& gradient) { return gradient; };
  model.loss().backward();
  CHECK(ranks.sums == 0);

  int sums_below = 0;
  Meddle::in_backward = [&](const Tensor& gradient) {
    for (int i = 0; i < 20'000 && ranks.sums == 0; ++i) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    sums_below = ranks.sums;
    return gradient;
  };
  CHECK(parallel.backward(model.loss()) == 16);
  CHECK(sums_below == 1);
  CHECK(ranks.sums == 2);
  for (const Tensor& parameter : model.parameters())
    CHECK_CLOSE(parameter.grad(), 2 * Pair::mean(), 1e-6);
}

TEST_CASE("a pass that does not go as its graph foretold is still averaged", "[.all-ranks]") {
  const CountingRanks world;
  Pair model;
  const Tensor apart = model.register_parameter("apart", torch::ones({2}));
  const DataParallel parallel(world, model, {.bucket_bytes = 1});

  // On one rank an inner pass adds to a gradient that has been sent, or to one outside the graph.
  const bool is_sent = GENERATE(false, true);
  Meddle::in_backward = [&](const Tensor& gradient) {
    const torch::AutoGradMode gradients(true);
    if (world.rank() == 1) ((is_sent ? model.upper : apart).sum() * world.size()).backward();
    return gradient;
  };
  parallel.backward(model.loss());
  CHECK_CLOSE(model.upper.grad(), Pair::mean() + (is_sent ? 1 : 0), 1e-6);
  CHECK_CLOSE(model.lower.grad(), Pair::mean(), 1e-6);
  if (!is_sent) CHECK_CLOSE(apart.grad(), torch::ones({2}), 1e-6);

  model.zero_grad();
  Meddle::in_backward = [](const Tensor&) { return Tensor(); };
  parallel.backward(model.loss());
  CHECK_CLOSE(model.upper.grad(), Pair::mean(), 1e-6);
  CHECK_FALSE(model.lower.grad().defined());
}

TEST_CASE("a pass that fails on one rank fails on all, and they can go on", "[.all-ranks]") {
  const CountingRanks apart;
  const thaw::Ranks& world =
      GENERATE(false, true) ? static_cast<const thaw::Ranks&>(apart) : shared_world();
  Pair model;
  const DataParallel parallel(world, model, {.bucket_bytes = 1});
  Meddle::in_backward = [&](const Tensor& gradient) {
    if (world.rank() == 1) throw std::runtime_error("out of memory");
    return gradient;
  };
  CHECK_FAILS(parallel.backward(model.loss()),
              world.rank() == 1 ? "out of memory" : "rank 1 failed: out of memory");
  CHECK_SAME(model.upper.grad(), torch::full({2}, world.rank() + 1.0));

  Meddle::in_backward = [&](const Tensor& gradient) { return gradient * shared_world().mean(1); };
  CHECK_FAILS(DataParallel(shared_world(), model).backward(model.loss()),
              "busy with DataParallel::backward");

  model.zero_grad();
  Meddle::in_backward = [](const Tensor& gradient) { return gradient; };
  CHECK_FAILS(parallel.backward({}), "no rank has a new gradient");
  CHECK_FAILS(parallel.backward(model.loss(), -1), "must be finite and not negative");
  CHECK_FALSE(model.upper.grad().defined());
  parallel.backward(model.loss());
  CHECK_CLOSE(model.lower.grad(), Pair::mean(), 1e-6);
}

TEST_CASE("a weight that cannot be meant is refused, and one of earlier passes is not",
          "[.all-ranks]") {
  const auto& world = shared_world();
  const bool is_first = world.rank() == 0;
  Pair model;
  const DataParallel parallel(world, model);
  Meddle::in_backward = [](const Tensor& gradient) { return gradient; };
  CHECK_FAILS(parallel.backward(is_first ? model.loss() : Tensor(), 3), "rank 1 has no loss");
  CHECK_FAILS(parallel.backward(model.loss(), is_first ? std::optional(32.0) : std::nullopt),
              "rank 1 gives no weight");

  model.zero_grad();
  if (!is_first) model.loss().backward();
  parallel.backward(is_first ? model.loss() : Tensor(), 3);
  CHECK_CLOSE(model.lower.grad(), Pair::mean(), 1e-6);
}

TEST_CASE("a step does not describe the model, but follows a change to it", "[.all-ranks]") {
  CountingRanks ranks;
  torch::nn::Module model;
  const Tensor first = model.register_parameter(std::string(10'000, 'x'), torch::ones({2}));
  const DataParallel parallel(ranks, model);
  ranks.exchanged_bytes = 0;
  parallel.backward(first.sum());
  CHECK(ranks.exchanged_bytes < 500);

  const Tensor added = model.register_parameter("added", torch::ones({2}));
  first.set_data(torch::ones({3}));
  model.zero_grad();
  parallel.backward((first.sum() + added.sum()) * (ranks.rank() + 1));
  CHECK_CLOSE(added.grad(), Pair::mean(), 1e-6);
  CHECK_CLOSE(first.grad().slice(0, 1), Pair::mean(), 1e-6);
}

TEST_CASE("ranks on a GPU exchange through pinned memory, or straight if MPI takes that",
          "[cuda]") {
  // MPI can read the simulated device's memory, whatever it was built for.
  const bool is_straight = GENERATE(false, true);
  if (thaw::testing::cuda_device().is_cuda() && is_straight) return;
  const auto job = thaw::testing::launch(2, "[overlap-on-gpu]",
                                         {is_straight ? "DEVICE_BUFFERS=1" : "DEVICE_BUFFERS=0"});
  INFO(job.output);
  CHECK(job.succeeded);
}

TEST_CASE("a GPU's gradients are exchanged during backward", "[.overlap-on-gpu]") {
  const torch::Device device = thaw::testing::cuda_device();
  CountingRanks ranks;
  const Tensor expected = train_tower(shared_world(), false, 1 << 20);
  for (const bool overlaps : {false, true}) {
    CHECK_CLOSE(train_tower(ranks, overlaps, 1 << 20, device), expected, 1e-4);
  }
  CHECK(ranks.sums_of_pageable == 0);
  CHECK(ranks.sums_on_device == (std::getenv("DEVICE_BUFFERS")[0] == '1' ? ranks.sums.load() : 0));
  CHECK_CLOSE(train_tower(ranks, true, 300, device), train_tower(ranks, true, 300), 1e-4);

  const torch::Device on_one_rank = ranks.rank() == 0 ? device : torch::kCPU;
  CHECK_CLOSE(train_tower(ranks, true, 1 << 20, on_one_rank), expected, 1e-4);

  // The CPU's generators differ, and the GPU's do not.
  torch::manual_seed(ranks.rank());
  at::Generator(at::globalContext().defaultGenerator(device)).set_current_seed(7);
  Tower model;
  model.to(device);
  const DataParallel parallel(ranks, model);
  const auto drawn = ranks.all_gather(std::to_string(torch::rand({}, device).item<double>()));
  CHECK(drawn[0] != drawn[1]);
}
