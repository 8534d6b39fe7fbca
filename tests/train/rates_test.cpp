// Learning rates that several parties set, and updates that half precision would lose.
#include <thaw/random/tracker.h>
#include <thaw/train/adamw.h>
#include <thaw/train/checkpoint.h>
#include <thaw/train/lr_schedule.h>
#include <thaw/train/sampler.h>

#include "support/testing.h"

namespace rates_tests {

using Catch::Approx;
using thaw::LrScheduler;
using thaw::testing::TempDir;
using torch::Tensor;

struct Run {
  explicit Run(at::ScalarType dtype = torch::kFloat32) {
    model->weight.detach().fill_(1);
    model->to(dtype);
  }

  torch::optim::OptimizerOptions& options() { return optimizer.param_groups()[0].options(); }
  void step(double gradient) {
    model->weight.mutable_grad() = torch::full_like(model->weight, gradient);
    optimizer.step();
  }

  const thaw::testing::LogCapture quiet;
  torch::nn::Linear model{torch::nn::LinearOptions(1, 1).bias(false)};
  thaw::AdamW optimizer{model->parameters(), {.lr = 1e-3, .weight_decay = 0}};
};

TEST_CASE_METHOD(Run, "a second scheduler has the full rate") {
  LrScheduler(optimizer, {.total_steps = 1000}).apply(GENERATE(999, 1000));
  LrScheduler(optimizer, {.warmup_steps = 2}).apply(2);
  CHECK(options().get_lr() == 1e-3);
}

TEST_CASE_METHOD(Run, "a rate that someone else has set is the new full one, also after a resume") {
  const TempDir folder;
  LrScheduler rates(optimizer, {.warmup_steps = 2});
  rates.apply(2);
  options().set_lr(options().get_lr() / 10);
  if (GENERATE(false, true)) rates.apply(1);
  thaw::Checkpointer(folder.path(), model, {.optimizer = &optimizer}).save({});
  rates.apply(4);
  CHECK(options().get_lr() == Approx(1e-4));

  Run resumed;
  LrScheduler again(resumed.optimizer, {.warmup_steps = 2});
  REQUIRE(
      thaw::Checkpointer(folder.path(), resumed.model, {.optimizer = &resumed.optimizer}).resume());
  again.apply(4);
  CHECK(resumed.options().get_lr() == options().get_lr());
}

TEST_CASE_METHOD(Run, "a rate that torch::load brings back is not taken for a change") {
  const thaw::LrSchedule schedule{.total_steps = 10};
  LrScheduler(optimizer, schedule).apply(4);
  std::stringstream file;
  torch::save(optimizer, file);
  Run loaded;
  LrScheduler rates(loaded.optimizer, schedule);
  torch::load(loaded.optimizer, file);
  rates.apply(5);
  CHECK(loaded.options().get_lr() == Approx(5e-4));
}

TEST_CASE("a StepLR that is neither saved nor stepped again never raises the rate") {
  const thaw::testing::LogCapture quiet;
  const TempDir folder;
  double rate = 0.1;
  for (const int64_t end : {5, 12}) {
    torch::nn::Linear model(1, 1);
    torch::optim::SGD optimizer(model->parameters(), 0.1);
    torch::optim::StepLR scheduler(optimizer, 2, 0.5);
    const thaw::Checkpointer checkpoints(folder.path(), model, {.optimizer = &optimizer});
    for (auto step = checkpoints.resume().value_or(thaw::Progress()).step; step < end; ++step) {
      model(torch::ones({1})).sum().backward();
      optimizer.step();
      optimizer.zero_grad();
      scheduler.step();
      const double now = optimizer.param_groups()[0].options().get_lr();
      CHECK(now <= std::exchange(rate, now));
    }
    checkpoints.save({.step = end});
  }
}

TEST_CASE_METHOD(Run, "what has gone or been replaced is refused by whatever borrows it") {
  const auto schedule = thaw::FreezeSchedule::unfreeze_at({{"weight", 1}});
  thaw::Freezer freezer(model, schedule);
  LrScheduler rates(optimizer, {.thaw_warmup_steps = 2}, freezer);
  freezer = thaw::Freezer(model, schedule);
  CHECK_FAILS(rates.apply(0), "the Freezer that this was made with");

  const TempDir folder;
  thaw::RngTracker rng;
  auto own = std::make_unique<thaw::AdamW>(model->parameters());
  LrScheduler own_rates(*own, {});
  const thaw::Checkpointer checkpoints(folder.path(), model,
                                       {.optimizer = own.get(), .freezer = &freezer, .rng = &rng});
  freezer = thaw::Freezer(model, schedule);
  CHECK_NOTHROW(checkpoints.save({}));
  const thaw::RngTracker elsewhere = std::move(rng);
  CHECK_FAILS(checkpoints.save({}), "the RngTracker that it was given has since been");
  own.reset();
  CHECK_FAILS(checkpoints.resume(), "the optimizer that it was given has since been");
  CHECK_FAILS(own_rates.apply(0), "the optimizer has been destroyed");
}

TEST_CASE("AdamW in half precision follows float32") {
  const auto dtype = GENERATE(torch::kFloat16, torch::kBFloat16);
  Run half(dtype), full;
  for (Run* run : {&half, &full}) {
    run->model->weight.detach().zero_();
    run->step(0x1p-10);
    run->step(0);
  }
  CHECK(full.model->weight.item<double>() == Approx(-0.00167).epsilon(1e-3));
  CHECK_SAME(half.model->weight, full.model->weight.to(dtype));
  half.model->weight.detach().fill_(1);
  for (int step = 0; step < 500; ++step) half.step(1);
  CHECK(half.model->weight.item<double>() == Approx(0.5).margin(0.03));
}

TEST_CASE("AdamW's float32 copies are saved, by a checkpoint and by torch::save") {
  const TempDir folder;
  Run first(torch::kBFloat16), resumed(torch::kBFloat16);
  first.step(1);
  if (GENERATE(true, false)) {
    thaw::Checkpointer(folder.path(), first.model, {.optimizer = &first.optimizer}).save({});
    REQUIRE(thaw::Checkpointer(folder.path(), resumed.model, {.optimizer = &resumed.optimizer})
                .resume());
  } else {
    std::stringstream file;
    torch::save(first.optimizer, file);
    torch::load(resumed.optimizer, file);
  }
  for (int step = 0; step < 20; ++step) {
    first.step(1);
    resumed.step(1);
    CHECK_SAME(resumed.model->weight, first.model->weight);
  }
}

TEST_CASE_METHOD(Run, "the best checkpoint by one metric stays when a run goes on under another") {
  const TempDir folder;
  const thaw::Checkpointer by_loss(folder.path(), model, {.keep = 1, .best = {{.metric = "loss"}}});
  for (const int64_t step : {1, 2, 3}) {
    by_loss.save({.step = step, .numbers = {{"loss", static_cast<double>(step)}}});
  }
  thaw::Checkpointer(folder.path(), model, {.keep = 1}).save({.step = 4});
  CHECK(by_loss.best().value().filename() == "step-00000001");
  CHECK(thaw::list_checkpoints(folder.path()).size() == 2);
}

TEST_CASE("a sampler refuses the archive of one for other data") {
  torch::serialize::OutputArchive saved;
  thaw::ShuffleSampler(100).save(saved);
  std::stringstream file;
  saved.save_to(file);
  torch::serialize::InputArchive archive;
  archive.load_from(file);
  CHECK_FAILS(thaw::ShuffleSampler(10).load(archive), "for 100 examples, and this one has 10");
}

}  // namespace rates_tests
