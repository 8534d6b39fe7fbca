// A Freezer that decides for itself. It trains the top of a model, and thaws the layers below only
// if the loss shows that the top will not do:
//
//     thaw::AutoFreezer freezer(model, "embeddings, encoder.layer.*",
//                               {.rates = schedule, .baseline_loss = thaw::label_entropy(labels)});
//     thaw::LrScheduler rates(optimizer, schedule, freezer);
//     // Each step: freezer.apply(step); rates.apply(step); ...; freezer.observe(loss);
//
// It runs nothing of the model, so the evidence is free and any model and loss will do.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <ATen/core/Tensor.h>

#include <thaw/core/api.h>
#include <thaw/freeze/freezer.h>
#include <thaw/train/lr_schedule.h>
#include <thaw/train/ranks.h>

namespace thaw {

struct AutoFreezeOptions {
  /// The run's rates, whose `total_steps` must be set. Progress is the share of their sum so far.
  LrSchedule rates;
  /// The loss of the best answer that ignores the input: label_entropy for a cross-entropy, or the
  /// variance of the targets for a squared error. It must be given.
  double baseline_loss = 0;
  /// The share of the layers that train from the start, from the top. At least one does.
  double start_share = 1.0 / 3;
  /// Layers stay frozen while the loss is below baseline_loss * tolerance / progress.
  double tolerance = 0.09;
  /// Multiplies the rates of the first layers while they train alone, and falls to 1 as more thaw.
  double rate_boost = 2.5;
  /// Layers that were thawed freeze again for this last share of the progress.
  double rest_share = 0.04;
  /// Rules that win over the evidence, such as one for a part that must never train.
  FreezeSchedule overrides;
  FreezeOptions freeze;
  /// The processes of a data-parallel run, all of which must make each call. They must outlive it.
  const Ranks* ranks = nullptr;
};

/// One look at the evidence, and what followed from it.
struct THAW_API FreezeDecision {
  /// The first step that it holds for.
  int64_t step = 0;
  /// Whether `loss` came from report. Otherwise it is the mean of the latest training losses.
  bool from_validation = false;
  double loss = 0;
  /// The highest loss at which the first layers would have gone on alone.
  double limit = 0;
  /// How many layers trained until then, how many from then on, and how many could.
  int64_t layers_before = 0;
  int64_t layers_after = 0;
  int64_t layers = 0;

  /// The line of the log, without the step.
  std::string text() const;
};

/// Give it to an LrScheduler, a Checkpointer and a DataParallel as you would any Freezer.
class THAW_API_NODISCARD AutoFreezer final : public Freezer {
 public:
  /// `layers` is as for FreezeSchedule::top_down. What is frozen now, such as the base of an
  /// adapter, stays so. The model is not touched before the first apply.
  AutoFreezer(const ModuleRef& model, const Selector& layers, const AutoFreezeOptions& options);
  ~AutoFreezer() override;
  AutoFreezer(AutoFreezer&&) noexcept;
  AutoFreezer& operator=(AutoFreezer&&) noexcept;

  /// Takes the decision that is due, if any is, and then does what a Freezer's does.
  bool apply(int64_t step) override;

  /// Gives it the training loss of the step that was last applied, or of a part of its batch.
  /// `weight` is what that scalar is a mean over, such as this rank's examples. With a weight of 0
  /// the loss may be undefined. In one process the value stays on its device until it is needed.
  void observe(const at::Tensor& loss, double weight = 1.0);

  /// Gives it a validation loss, which tells a top that has learnt from one that has memorised.
  /// Returns whether layers thaw at the next step.
  bool report(double loss) override;

  /// Oldest first, and with those that changed nothing.
  const std::vector<FreezeDecision>& decisions() const;

  /// The decisions and the evidence for the next. A state from other options is refused.
  std::string state() const override;

 private:
  struct Run;
  Run& run() const;
  Commit prepare_state(std::string_view caller, std::string_view state) override;
  void decide(int64_t step, double loss, bool from_validation);
  void set_windows();

  std::unique_ptr<Run> run_;
};

/// The cross-entropy, in nats, of answering with the labels' frequencies. Integers of any shape are
/// classes, and negative ones are left out. Booleans or floats [..., labels] are independent
/// yes-or-no labels, and give the mean binary cross-entropy.
THAW_API double label_entropy(const at::Tensor& labels);

}  // namespace thaw
