// When an AutoFreezer looks at the loss, and what it makes of it: arithmetic without state.
#pragma once

#include <cstdint>
#include <vector>

#include <thaw/autofreeze/auto_freezer.h>

namespace thaw::detail {

class ThawPolicy {
 public:
  /// Checks the options. `layers` counts those that have something to train.
  ThawPolicy(const AutoFreezeOptions& options, int64_t layers);

  int64_t layers() const { return layers_; }
  int64_t first_layers() const { return first_layers_; }

  /// The steps whose training losses make up each look. A look is at the end of its window.
  const std::vector<StepWindow>& looks() const { return looks_; }
  /// Whether a validation before `step` comes neither too early to tell nor too late to help.
  bool heeds_validation(int64_t step) const;
  /// From this step on, only the first layers train again.
  int64_t rest_step() const { return rest_step_; }

  /// The highest loss at `step` that thaws nothing.
  double limit(int64_t step) const;
  /// How many layers should train, given that loss.
  int64_t layers_for(double loss, int64_t step) const;

  /// The factor on the rates while so many layers train.
  double boost(int64_t training) const;
  /// The further factor on those of a layer that thaws at `step`, for the steps that it misses.
  double catch_up(int64_t step) const;

 private:
  /// The share of the sum of the run's rates that comes before `step`.
  double progress(int64_t step) const;
  /// The first step with that much progress.
  int64_t step_at(double progress) const;

  AutoFreezeOptions options_;
  int64_t layers_;
  int64_t first_layers_ = 0;
  int64_t stride_ = 1;
  /// The sum of the rates before every stride_-th step.
  std::vector<double> sums_;
  std::vector<StepWindow> looks_;
  int64_t rest_step_ = never;
};

}  // namespace thaw::detail
