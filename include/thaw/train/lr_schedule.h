// Learning rates as a function of the step. Only rates that fall on a plateau have state to save.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include <torch/optim/optimizer.h>

#include <thaw/core/api.h>
#include <thaw/core/stateful.h>
#include <thaw/freeze/freezer.h>

namespace thaw {

class LrScheduler;

namespace detail {
struct RateFalls;
struct ScheduledRate;
const RateFalls* falls_of(const LrScheduler& scheduler);
}  // namespace detail

enum class LrDecay { linear, cosine };

/// Rates that fall each time that the metric given to LrScheduler::report stops improving. The
/// first three fields mean what those of a Freezer's PlateauOptions do.
struct LrPlateau {
  /// The rates fall after this many reports in a row without improvement.
  int64_t patience = 1;
  /// An improvement beats the best value so far by more than this.
  double min_delta = 0.0;
  /// True for an accuracy, false for a loss.
  bool maximize = false;
  /// Multiplies the rates at each fall.
  double factor = 0.1;
  /// Where the falls end, as a share of each group's rate.
  double min_factor = 0.0;
  /// This many reports after a fall do not count towards the next.
  int64_t cooldown = 0;
  /// Reports are ignored until every phase of the Freezer's on_plateau rule has thawed and warmed
  /// up, so that a plateau first thaws layers and only then lowers the rates.
  bool after_thaws = false;
};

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
  /// Further falls, which multiply all of the above. Reports during `warmup_steps` are ignored.
  std::optional<LrPlateau> plateau;

  /// The share of the full rate at `step`, before any warm-up after a thaw or fall on a plateau.
  double factor(int64_t step) const;
};

/// Sets the learning rates of any optimizer. The full rates are those that it finds, or that an
/// earlier LrScheduler found, until someone else sets another. The optimizer and the Freezer must
/// outlive its use. One with a `plateau` must be in the `state` of its optimizer's Checkpointer.
class THAW_API LrScheduler : public Stateful {
 public:
  LrScheduler(torch::optim::Optimizer& optimizer, const LrSchedule& schedule);
  /// For a warm-up after thawing, and for an AutoFreezer's rates, it splits each of the optimizer's
  /// groups whose parameters thaw at different times. LBFGS, which moves frozen ones, is refused.
  LrScheduler(torch::optim::Optimizer& optimizer, const LrSchedule& schedule,
              const Freezer& freezer);

  /// Call it once a step, after Freezer::apply and before the optimizer's step.
  void apply(int64_t step);

  /// Gives the `plateau` a validation result, which must be the same on all ranks. Returns whether
  /// the rates fall, which they do at the next apply. Without a `plateau` it does nothing.
  bool report(double metric);

  StateDict state_dict() const override;
  Commit prepare_load(const StateDict& saved) override;

 private:
  friend const detail::RateFalls* detail::falls_of(const LrScheduler& scheduler);

  /// `freezer` may be null.
  LrScheduler(torch::optim::Optimizer& optimizer, const LrSchedule& schedule,
              const Freezer* freezer);
  void split_groups_by_thaw(const Freezer& freezer);
  /// Lets a Checkpointer of the optimizer see whether there are falls to save.
  void claim_rates() const;
  /// Whether a report counts that comes after `steps` steps.
  bool heeds_reports(int64_t steps) const;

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
  std::vector<const FreezeGroup*> awaited_phases_;
  std::shared_ptr<detail::RateFalls> falls_;
};

}  // namespace thaw
