#include <set>

#include <thaw/freeze/freezer.h>
#include <thaw/random/state.h>
#include <thaw/train/sampler.h>
#include <thaw/weights/load.h>

#include "core/trainable.h"
#include "parallel/launch.h"

namespace {

using thaw::parallel::DataParallel;
using thaw::testing::shared_world;
using Rows = std::vector<size_t>;

/// Only example 0 goes through "rare", and nothing through "idle".
struct BranchedNet : torch::nn::Module {
  torch::nn::Linear lower = register_module("lower", torch::nn::Linear(4, 8));
  torch::nn::Linear rare = register_module("rare", torch::nn::Linear(8, 8));
  torch::nn::Linear idle = register_module("idle", torch::nn::Linear(2, 2));
  torch::nn::Linear head = register_module("head", torch::nn::Linear(8, 1));

  torch::Tensor summed_loss(const Rows& rows) {
    auto loss = torch::zeros({});
    for (const size_t row : rows) {
      const auto x = torch::arange(4.0).add(static_cast<double>(row)).sin();
      const auto hidden = lower(x).tanh();
      loss = loss + (head(row == 0 ? rare(hidden) : hidden) - x.prod()).square().sum();
    }
    return loss;
  }
};

torch::Tensor flatten_state(const thaw::ModuleRef& model) {
  std::vector<torch::Tensor> parts;
  for (const auto& [_, tensor] : thaw::state_dict(model)) parts.push_back(tensor.flatten());
  return torch::cat(parts).to(torch::kCPU, torch::kDouble);
}

/// How many different values the ranks have.
size_t count_distinct(const torch::Tensor& tensor) {
  const auto all =
      shared_world().all_gather({static_cast<char*>(tensor.data_ptr()), tensor.nbytes()});
  return std::set(all.begin(), all.end()).size();
}

/// 15 examples in batches of 7, 7 and 1, in micro-batches of 2. "lower" thaws at step 4.
torch::Tensor train_across_a_thaw(const thaw::parallel::World* world, int64_t bucket_bytes) {
  const thaw::testing::LogCapture quiet;
  torch::manual_seed(world ? world->rank() : 0);
  BranchedNet model;
  thaw::Freezer freezer(model, thaw::FreezeSchedule::unfreeze_at({{"lower", 4}}));
  std::optional<DataParallel> parallel;
  if (world) {
    parallel = DataParallel(*world, model, {.freezer = &freezer, .bucket_bytes = bucket_bytes});
  }
  torch::optim::SGD optimizer(model.parameters(),
                              torch::optim::SGDOptions(0.05).momentum(0.9).weight_decay(0.1));
  thaw::ShuffleSampler sampler(15);
  for (int64_t step = 0; step < 12; ++step) {
    freezer.apply(step);
    optimizer.zero_grad();
    const auto batch = sampler.batch(step, 7);
    const auto rows = world ? world->share(batch) : batch;
    const auto count = std::ssize(rows);
    for (int64_t first = 0; first < count; first += 2) {
      const Rows micro_batch(rows.begin() + first, rows.begin() + std::min(first + 2, count));
      (model.summed_loss(micro_batch) / count).backward();
    }
    if (parallel && world->size() > 1) {
      const int64_t sent = 9 + (step >= 4 ? 40 : 0) + (std::ranges::count(batch, 0) ? 72 : 0);
      CHECK(parallel->average_gradients(static_cast<double>(count)) == 4 * sent);
    }
    CHECK_FALSE(model.idle->weight.grad().defined());
    optimizer.step();
  }
  return flatten_state(model);
}

}  // namespace

TEST_CASE("the cases for all ranks pass on two and on three") {
  const int ranks = GENERATE(2, 3);
  const auto job = thaw::testing::launch(ranks, "[all-ranks]");
  INFO(job.output);
  CHECK(job.succeeded);
}

TEST_CASE("without mpiexec the world has one rank, and nothing is exchanged") {
  const auto& world = shared_world();
  CHECK(world.size() == 1);
  CHECK(world.share(Rows{4, 5}) == Rows{4, 5});
  CHECK(world.mean(0.1, 3) == 0.1);
  torch::nn::Linear model(2, 1);
  const auto random = thaw::RngState::capture();
  model(torch::ones({2})).sum().backward();
  CHECK(DataParallel(world, model).average_gradients(5) == 0);
  CHECK_SAME(model->weight.grad(), torch::ones({1, 2}));
  CHECK(thaw::RngState::capture() == random);
}

TEST_CASE("training matches one process across a thaw", "[.all-ranks]") {
  const int64_t bucket_bytes = GENERATE(1, 200, 1 << 20);
  const auto together = train_across_a_thaw(&shared_world(), bucket_bytes);
  CHECK_CLOSE(together, train_across_a_thaw(nullptr, 0), 1e-5);
  CHECK(count_distinct(together) == 1);
}

TEST_CASE("gradients of every dtype and layout are averaged by weight", "[.all-ranks]") {
  const auto& world = shared_world();
  torch::nn::Module model;
  const auto add = [&](const std::string& name, const torch::Tensor& value) {
    return model.register_parameter(name, value);
  };
  const auto dense = {add("half", torch::ones({3}, torch::kBFloat16)),
                      add("double", torch::ones({}, torch::kDouble)),
                      add("transposed", torch::ones({2, 3}).t()), add("empty", torch::ones({0}))};
  add("tied", dense.begin()[2]);
  const auto table = add("table", torch::ones({4, 2}));
  const DataParallel parallel(world, model, {.bucket_bytes = GENERATE(1, 1000)});

  // Rank 0 has weight 1 and rank 1 weight 3. Any other has none, and a NaN for a loss.
  const double factor = world.rank() == 0 ? 8 : world.rank() == 1 ? 4 : NAN;
  const auto ramp = [](const torch::Tensor& like) {
    return torch::arange(1, like.numel() + 1, like.options()).view(like.sizes());
  };
  for (const auto& parameter : dense) (parameter * ramp(parameter) * factor).sum().backward();
  const auto row = torch::tensor({world.rank()}, torch::kLong);
  torch::embedding(table, row, -1, false, /*sparse=*/true).sum().backward();
  parallel.average_gradients(world.rank() < 2 ? 1 + 2 * world.rank() : 0);
  for (const auto& parameter : dense) CHECK_SAME(parameter.grad(), 5 * ramp(parameter));
  CHECK_SAME(table.grad().mean(1), torch::tensor({0.25, 0.75, 0.0, 0.0}));
}

TEST_CASE("of a large table, only the rows that some rank used are sent", "[.all-ranks]") {
  const auto& world = shared_world();
  constexpr int64_t rows = 40, width = 8;
  torch::nn::Embedding table(
      torch::nn::EmbeddingOptions(rows, width).sparse(GENERATE(false, true)));
  const DataParallel parallel(world, table, {.bucket_bytes = 64});

  const auto signs = torch::arange(width).lt(4).to(torch::kFloat) * GENERATE(1, -1);
  // Rank 0 reads rows 3 and 7, and rank 1, with three times the weight, 7 and 39.
  if (world.rank() < 2) {
    const auto ids = world.rank() == 0 ? torch::tensor({3, 7}) : torch::tensor({7, 39});
    (table(ids) * signs).sum().backward();
  }
  const double weight = world.rank() < 2 ? 1 + 2 * world.rank() : 0;
  CHECK(parallel.average_gradients(weight) == 4 * (rows + 3 * width));
  const auto expected = torch::zeros({rows, width});
  expected[3] = 0.25;
  expected[7] = 1;
  expected[39] = 0.75;
  CHECK_SAME(table->weight.grad(), expected * signs);

  // As under a tied head, one rank has a gradient for every row.
  table->zero_grad();
  if (world.rank() == 0) table->weight.sum().backward();
  CHECK(parallel.average_gradients(weight) == 4 * (rows + rows * width));
  CHECK_SAME(table->weight.grad(), torch::full({rows, width}, 0.25));
}

TEST_CASE("buffers start as rank 0's, and follow them while they change", "[.all-ranks]") {
  const auto& world = shared_world();
  const bool sync = GENERATE(true, false);
  torch::nn::BatchNorm1d model(3);
  model->running_var.fill_(world.rank() + 5);
  const DataParallel parallel(world, model, {.sync_buffers = sync});
  CHECK_SAME(model->running_var, torch::full({3}, 5.0));
  model(torch::full({2, 3}, world.rank() + 1.0)).sum().backward();
  CHECK(parallel.average_gradients() == (sync ? 24 + 24 + 8 : 24));
  CHECK_CLOSE(model->running_mean, torch::full({3}, sync ? 0.1 : 0.1 * (world.rank() + 1)), 1e-7);
  model->eval();
  model(torch::ones({2, 3})).sum().backward();
  CHECK(parallel.average_gradients() == 24);
}

TEST_CASE("a call before backward, or without a weight after an uneven share, is refused",
          "[.all-ranks]") {
  const auto& world = shared_world();
  torch::nn::Linear model(2, 1);
  const DataParallel parallel(world, model);
  const auto backward = [&] {
    if (world.rank() == 1) model(torch::ones({2})).sum().backward();
  };
  CHECK_FAILS(parallel.average_gradients(1), "no rank has a new gradient");
  backward();
  parallel.average_gradients();
  CHECK_FAILS(parallel.average_gradients(), "no rank has a new gradient");
  model->zero_grad(/*set_to_none=*/false);
  CHECK_FAILS(parallel.average_gradients(), "no rank has a new gradient");
  {
    const auto frozen = thaw::freeze(model);
    CHECK_NOTHROW(parallel.average_gradients());
  }
  backward();
  world.share(Rows(world.size() + 1));
  CHECK_FAILS(parallel.average_gradients(), "divided a batch unevenly");
  world.share(Rows(world.size()));
  CHECK_NOTHROW(parallel.average_gradients());
}

TEST_CASE("the rows that take a table's gradient are averaged with it", "[.all-ranks]") {
  const auto& world = shared_world();
  const torch::nn::Embedding table(3, 2);
  const auto rows = torch::zeros({1, 2}, torch::requires_grad());
  const thaw::detail::GradientRedirect redirect(table->weight, {rows});
  const DataParallel parallel(world, table);
  (rows * world.rank()).sum().backward();
  parallel.average_gradients(1);
  CHECK_CLOSE(rows.grad(), torch::full({1, 2}, (world.size() - 1) / 2.0), 1e-6);
}

TEST_CASE("each rank has its own dropout masks and its own share", "[.all-ranks]") {
  const auto& world = shared_world();
  const torch::nn::Module model;
  torch::manual_seed(1);
  const DataParallel parallel(world, model);
  CHECK(std::cmp_equal(count_distinct(torch::dropout(torch::ones({64}), 0.5, true)), world.size()));
  const auto separate = thaw::RngState::capture();
  const DataParallel again(world, model);
  CHECK(thaw::RngState::capture() == separate);

  const auto share = world.share(std::vector{'a', 'b', 'c', 'd', 'e'});
  using Texts = std::vector<std::string>;
  CHECK(world.all_gather({share.data(), share.size()}) ==
        (world.size() == 2 ? Texts{"abc", "de"} : Texts{"ab", "cd", "e"}));
  CHECK(world.local_rank() == world.rank());
}

TEST_CASE("a schedule that follows a metric decides alike on every rank", "[.all-ranks]") {
  const auto& world = shared_world();
  const thaw::testing::LogCapture quiet;
  const BranchedNet model;
  thaw::Freezer freezer(model, thaw::FreezeSchedule::on_plateau({"lower"}));
  freezer.apply(0);
  CHECK_FALSE(freezer.report(world.mean(1.0)));
  // Rank 0 alone would see an improvement.
  const double loss = world.rank() == 0 ? 0.5 : world.rank() == 1 ? 1.5 : NAN;
  const double mean = world.mean(loss, world.rank() < 2 ? 1 + 2 * world.rank() : 0);
  CHECK(mean == 1.25);
  CHECK(freezer.report(mean));
}

TEST_CASE("ranks that disagree all get an error, and can go on", "[.all-ranks]") {
  const auto& world = shared_world();
  const bool odd_one = world.rank() == 1;
  const torch::nn::Linear wider(2, odd_one ? 4 : 3);
  const torch::nn::Linear biased(torch::nn::LinearOptions(2, 3).bias(odd_one));
  CHECK_FAILS(DataParallel(world, wider),
              R"(model: rank 0 has "weight [3, 2] Float" where rank 1 has "weight [4, 2] Float")");
  CHECK_FAILS(DataParallel(world, biased), "rank 0 has nothing more where rank 1 has \"bias");

  BranchedNet model;
  const thaw::Freezer freezer(model,
                              thaw::FreezeSchedule::unfreeze_at({{"lower", odd_one ? 5 : 4}}));
  CHECK_FAILS(DataParallel(world, model, {.freezer = &freezer}), "disagree about the schedule");
  CHECK_FAILS(DataParallel(world, model, {.sync_buffers = odd_one}), "disagree about the options");
  CHECK_FAILS(DataParallel(world, model, {.bucket_bytes = 0}), "bucket_bytes is 0");

  const DataParallel parallel(world, model);
  CHECK_FAILS(parallel.average_gradients(odd_one ? NAN : 1), "the weight of rank 1 is nan");
  CHECK_FAILS(parallel.average_gradients(0), "the weight of every rank is 0");
  model.head->bias.requires_grad_(!odd_one);
  CHECK_FAILS(parallel.average_gradients(),
              "\"head.bias\" is frozen on rank 1 and trains on rank 0");
  if (odd_one) model.head->bias.set_data(torch::zeros({2}));
  CHECK_FAILS(parallel.average_gradients(), "disagree about the model");
}

TEST_CASE("ranks that share a GPU average its gradients", "[cuda]") {
  thaw::testing::cuda_device();
  const auto job = thaw::testing::launch(2, "[ranks-on-gpu]");
  INFO(job.output);
  CHECK(job.succeeded);
}

TEST_CASE("gradients on a GPU are averaged", "[.ranks-on-gpu]") {
  const auto device = thaw::testing::cuda_device();
  torch::manual_seed(shared_world().rank());
  torch::nn::Linear model(2, 1);
  model->to(device);
  const DataParallel parallel(shared_world(), model);
  CHECK(count_distinct(flatten_state(model)) == 1);
  model(torch::full({2}, 1.0 + shared_world().rank(), device)).sum().backward();
  parallel.average_gradients();
  CHECK_SAME(model->weight.grad(), torch::full({1, 2}, 1.5, device));
}
