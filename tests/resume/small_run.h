// A training run with everything in it that a resume could get wrong: shuffled epochs, dropout, a
// named stream, BatchNorm, a learning-rate schedule, thaws by step and by metric, and
// recomputation.
#pragma once

#include <thaw/freeze/cache.h>
#include <thaw/freeze/freezer.h>
#include <thaw/hooks/hookable.h>
#include <thaw/random/tracker.h>
#include <thaw/recompute/recompute.h>
#include <thaw/train/adamw.h>
#include <thaw/train/checkpoint.h>
#include <thaw/train/lr_schedule.h>

#include "support/testing.h"

namespace thaw::testing {

struct SmallBlockImpl : torch::nn::Module {
  torch::nn::Linear linear = register_module("linear", torch::nn::Linear(32, 32));
  torch::nn::BatchNorm1d norm = register_module("norm", torch::nn::BatchNorm1d(32));
  torch::nn::Dropout dropout = register_module("dropout", torch::nn::Dropout(0.1));

  torch::Tensor forward(const torch::Tensor& x) { return x + dropout(norm(linear(x)).relu()); }
};
THAW_MODULE(SmallBlock);

struct SmallNet : torch::nn::Module {
  SmallNet() {
    for (const auto* name : {"block0", "block1", "block2", "block3", "block4"}) {
      blocks.push_back(register_module(name, SmallBlock()));
    }
  }

  std::vector<SmallBlock> blocks;
  SmallBlock top = register_module("top", SmallBlock());
  torch::nn::Linear head = register_module("head", torch::nn::Linear(32, 4));
  /// Frozen and large enough for checkpoints to share it, but changed now and then.
  torch::Tensor table =
      register_parameter("table", torch::zeros({64, 72}), /*requires_grad=*/false);
};

class SmallRun {
 public:
  static constexpr int64_t steps = 120;
  static constexpr int64_t save_every = 4;

  /// Call torch::manual_seed first: the data and the first weights are drawn here.
  SmallRun(const std::filesystem::path& folder, bool cached)
      : checkpoints_(folder, model_,
                     {.optimizer = &optimizer_, .freezer = &freezer_, .rng = &rng_, .keep = 1}) {
    rng_.add("noise", 2);
    if (cached) cache_.emplace(model_, "block*");
    progress_ = checkpoints_.resume().value_or(Progress());
  }

  int64_t step() const { return progress_.step; }
  int64_t cache_hits() const { return cache_ ? cache_->stats().hits : 0; }
  int64_t trainable_blocks() const {
    return std::ranges::count_if(model_.blocks, [](const SmallBlock& block) {
      return block->linear->weight.requires_grad();
    });
  }

  void train_one_step() {
    freezer_.apply(step());
    rates_.apply(step());
    const auto batch = sampler_.batch(step(), 16);
    const auto rows = torch::tensor(std::vector<int64_t>(batch.begin(), batch.end()));
    const auto run_blocks = [&] {
      auto x = inputs_.index_select(0, rows);
      for (auto& block : model_.blocks) x = block(x);
      return x;
    };
    const auto hidden = cache_ ? cache_->run(rows, run_blocks) : run_blocks();
    const auto noisy = hidden + 0.1 * rng_.randn(hidden.sizes(), "noise");
    const auto loss = torch::cross_entropy_loss(model_.head(recompute(model_.top, noisy)),
                                                labels_.index_select(0, rows));
    optimizer_.zero_grad();
    loss.backward();
    optimizer_.step();
    if (step() % 14 == 0) model_.table[step() / 14].fill_(1);
    progress_.numbers["total loss"] += loss.item<double>();
    if (++progress_.step % 3 == 0) freezer_.report(loss.item<double>());
  }

  void save() const { checkpoints_.save(progress_); }

 private:
  SmallNet model_;
  torch::Tensor inputs_ = torch::randn({70, 32});
  torch::Tensor labels_ = torch::randint(4, {70}, torch::kLong);
  ShuffleSampler sampler_{70, {.seed = 1}};
  Freezer freezer_{
      model_,
      FreezeSchedule::unfreeze_at(
          {{"block0", 101}, {"block1", {{57, 69}, {89, never}}}, {"block2", 41}}) +
          FreezeSchedule::on_plateau({"block4", "block3"}, {.patience = 3, .min_delta = 0.5})};
  AdamW optimizer_{model_.parameters(), {.lr = 1e-2}};
  LrScheduler rates_{
      optimizer_, {.warmup_steps = 10, .total_steps = steps, .thaw_warmup_steps = 6}, freezer_};
  RngTracker rng_;
  std::optional<FrozenCache> cache_;
  Checkpointer checkpoints_;
  Progress progress_;
};

}  // namespace thaw::testing
