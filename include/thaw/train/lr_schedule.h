// Learning rates as a function of the step. There is no state to save.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include <torch/optim/optimizer.h>

#include <thaw/core/api.h>
#include <thaw/freeze/freezer.h>

namespace thaw {

namespace detail {
struct ScheduledRate;
}

enum class LrDecay { linear, cosine };

struct THAW_API LrSchedule {
  /// The rate climbs from zero at step 0 to its full value at this step.
  int64_t warmup_steps = 0;
  /// It then falls until this step. By default it stays.
  int64_t total_steps = never;
  /// The shape of the fall.
  LrDecay decay = LrDecay::linear;
  /// Where the fall ends, as a share of the full rate.
  double final_factor = 0.0;
  /// Parameters that thaw after step 0 climb from zero for this many steps of their own, each time
  /// that they thaw. Needs a Freezer.
  int64_t thaw_warmup_steps = 0;

  /// The share of the full rate at `step`, before any warm-up after a thaw.
  double factor(int64_t step) const;
};

/// Sets the learning rates of any optimizer. The full rates are those that it finds, or that an
/// earlier LrScheduler found, until someone else sets another. The optimizer and the Freezer must
/// outlive its use.
class THAW_API LrScheduler {
 public:
  LrScheduler(torch::optim::Optimizer& optimizer, const LrSchedule& schedule);
  /// For a warm-up after thawing, it splits each of the optimizer's groups whose parameters thaw at
  /// different times. LBFGS, which moves frozen parameters, is refused.
  LrScheduler(torch::optim::Optimizer& optimizer, const LrSchedule& schedule,
              const Freezer& freezer);

  /// Call it once a step, after Freezer::apply and before the optimizer's step.
  void apply(int64_t step);

 private:
  struct Rate {
    std::shared_ptr<detail::ScheduledRate> record;
    const FreezeGroup* thaws_with = nullptr;
  };

  torch::optim::Optimizer* optimizer_;
  std::optional<std::weak_ptr<const void>> optimizer_lifetime_;
  std::optional<std::weak_ptr<const void>> freezer_lifetime_;
  LrSchedule schedule_;
  std::vector<Rate> rates_;
  int64_t next_step_ = 0;
};

}  // namespace thaw
