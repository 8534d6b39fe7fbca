#include <algorithm>
#include <cmath>
#include <numbers>
#include <unordered_map>

#include <torch/optim/lbfgs.h>

#include <thaw/train/lr_schedule.h>

#include "core/identity.h"
#include "core/messages.h"
#include "train/optim/rate_falls.h"
#include "train/optim/rate_history.h"

namespace thaw {
namespace {

void check_lr_schedule(std::string_view caller, const LrSchedule& schedule) {
  using detail::fail;
  if (schedule.warmup_steps < 0)
    fail(caller, "warmup_steps is negative: ", schedule.warmup_steps, ".");
  if (schedule.thaw_warmup_steps < 0) {
    fail(caller, "thaw_warmup_steps is negative: ", schedule.thaw_warmup_steps, ".");
  }
  if (schedule.total_steps < schedule.warmup_steps) {
    fail(caller, "total_steps is ", schedule.total_steps, ", fewer than the ",
         schedule.warmup_steps, " warmup_steps.");
  }
  if (std::isnan(schedule.final_factor) || schedule.final_factor < 0 || schedule.final_factor > 1) {
    fail(caller, "final_factor is ", schedule.final_factor, ", but must be from 0 to 1.");
  }
  if (schedule.plateau) detail::check_lr_plateau(caller, *schedule.plateau);
}

/// From 0 to 1 over `length` steps, then 1.
double ramp(int64_t step, int64_t length) {
  return step >= length ? 1.0 : static_cast<double>(step) / static_cast<double>(length);
}

std::optional<std::weak_ptr<const void>> lifetime_of(const torch::optim::Optimizer& optimizer) {
  const auto* lifetime = dynamic_cast<const detail::Lifetime*>(&optimizer);
  return lifetime != nullptr ? std::optional(watch_lifetime(*lifetime)) : std::nullopt;
}

/// The group's own share of the rate: its scale, and a warm-up of `length` steps after each thaw.
double thaw_factor(const FreezeGroup& group, int64_t step, int64_t length) {
  const auto later = group.rate_scales.upper_bound(step);
  const double scale = later == group.rate_scales.begin() ? 1.0 : std::prev(later)->second;
  for (const auto& window : group.windows) {
    if (window.begin > 0 && window.contains(step)) return scale * ramp(step - window.begin, length);
  }
  return scale;
}

}  // namespace

double LrSchedule::factor(int64_t step) const {
  constexpr std::string_view caller = "LrSchedule::factor";
  check_lr_schedule(caller, *this);
  if (step < 0) detail::fail(caller, "the step must be a count from 0, not ", step, ".");
  if (step < warmup_steps) return ramp(step, warmup_steps);
  if (total_steps == never) return 1.0;
  const double done = ramp(step - warmup_steps, total_steps - warmup_steps);
  const double left =
      decay == LrDecay::linear ? 1 - done : (1 + std::cos(std::numbers::pi * done)) / 2;
  return final_factor + (1 - final_factor) * left;
}

LrScheduler::LrScheduler(torch::optim::Optimizer& optimizer, const LrSchedule& schedule)
    : LrScheduler(optimizer, schedule, nullptr) {}

LrScheduler::LrScheduler(torch::optim::Optimizer& optimizer, const LrSchedule& schedule,
                         const Freezer& freezer)
    : LrScheduler(optimizer, schedule, &freezer) {}

LrScheduler::LrScheduler(torch::optim::Optimizer& optimizer, const LrSchedule& schedule,
                         const Freezer* freezer)
    : optimizer_(&optimizer), optimizer_lifetime_(lifetime_of(optimizer)), schedule_(schedule) {
  check_lr_schedule("LrScheduler", schedule);
  const bool warms_thaws = schedule.thaw_warmup_steps > 0;
  const bool awaits_thaws = schedule.plateau && schedule.plateau->after_thaws;
  if (freezer == nullptr && (warms_thaws || awaits_thaws)) {
    detail::fail("LrScheduler", warms_thaws ? "thaw_warmup_steps" : "after_thaws",
                 " needs the Freezer as a third argument.");
  }
  if (freezer != nullptr && dynamic_cast<torch::optim::LBFGS*>(&optimizer) != nullptr) {
    detail::fail("LrScheduler", "LBFGS moves all parameters as one vector, frozen ones included, ",
                 "so it cannot follow a Freezer.");
  }
  const bool follows_groups =
      warms_thaws ||
      (freezer != nullptr && std::ranges::any_of(freezer->groups(), &FreezeGroup::is_automatic));
  if (follows_groups || awaits_thaws) freezer_lifetime_ = freezer->groups_lifetime();
  if (awaits_thaws) {
    for (const auto& group : freezer->groups()) {
      if (group.phase > 0) awaited_phases_.push_back(&group);
    }
  }
  if (follows_groups) {
    split_groups_by_thaw(*freezer);
  } else {
    for (auto& group : optimizer.param_groups()) {
      rates_.push_back({detail::scheduled_rate(group.options())});
    }
  }
  falls_ = std::make_shared<detail::RateFalls>(detail::RateFalls{.heeds = heeds_reports(0)});
  claim_rates();
}

const detail::RateFalls* detail::falls_of(const LrScheduler& scheduler) {
  return scheduler.falls_.get();
}

void LrScheduler::claim_rates() const {
  for (const auto& rate : rates_) rate.record->falls = schedule_.plateau ? falls_ : nullptr;
}

void LrScheduler::split_groups_by_thaw(const Freezer& freezer) {
  torch::optim::Optimizer& optimizer = *optimizer_;
  std::unordered_map<const void*, const FreezeGroup*> freeze_groups;
  for (const auto& group : freezer.groups()) {
    for (const auto& tensor : group.parameters) freeze_groups[detail::identity_of(tensor)] = &group;
  }

  std::vector<torch::optim::OptimizerParamGroup> split;
  std::vector<detail::ScheduledRate> records;
  for (auto& group : optimizer.param_groups()) {
    std::unordered_map<const FreezeGroup*, size_t> parts;
    for (const auto& parameter : group.params()) {
      const FreezeGroup* thaws_with = freeze_groups[detail::identity_of(parameter)];
      const auto [part, is_new] = parts.emplace(thaws_with, split.size());
      if (is_new) {
        split.emplace_back(std::vector<at::Tensor>(), group.options().clone());
        records.push_back(*detail::scheduled_rate(group.options()));
        rates_.push_back({.thaws_with = thaws_with});
      }
      split[part->second].params().push_back(parameter);
    }
  }
  // An earlier scheduler on the same groups goes on sharing their records.
  if (split.size() != optimizer.param_groups().size()) optimizer.param_groups().swap(split);
  for (size_t i = 0; i < rates_.size(); ++i) {
    rates_[i].record = detail::scheduled_rate(optimizer.param_groups()[i].options(), records[i]);
  }
}

void LrScheduler::apply(int64_t step) {
  if (optimizer_lifetime_ && optimizer_lifetime_->expired()) {
    detail::fail("LrScheduler::apply", "the optimizer has been destroyed or moved from.");
  }
  if (freezer_lifetime_ && freezer_lifetime_->expired()) {
    detail::fail("LrScheduler::apply", "the Freezer that this was made with has been destroyed or ",
                 "replaced by another. Make a new LrScheduler.");
  }
  auto& groups = optimizer_->param_groups();
  if (groups.size() != rates_.size()) {
    detail::fail("LrScheduler::apply", "the optimizer has ", groups.size(), " groups, but had ",
                 rates_.size(), " when this was made. Add every group first, frozen or not.");
  }
  const double factor = schedule_.factor(step) * falls_->share;
  const int64_t earlier = std::max<int64_t>(step - 1, 0);
  const double earlier_factor = schedule_.factor(earlier) * falls_->applied;
  for (size_t i = 0; i < groups.size(); ++i) {
    detail::ScheduledRate& record = *rates_[i].record;
    const auto rate_at = [&, group = rates_[i].thaws_with](int64_t when, double share) {
      return record.full * share *
             (group == nullptr ? 1.0 : thaw_factor(*group, when, schedule_.thaw_warmup_steps));
    };
    // torch::load brings back a rate of this very schedule, which is nobody's change.
    const double present = groups[i].options().get_lr();
    const bool was_loaded = step != next_step_ && (present == rate_at(step, factor) ||
                                                   present == rate_at(earlier, earlier_factor));
    if (!was_loaded) record.full = record.full_given(present);
    record.set = rate_at(step, factor);
    detail::set_absolute_rate(groups[i].options(), record.set);
  }
  next_step_ = step + 1;
  claim_rates();
  if (!schedule_.plateau) return;
  falls_->applied = falls_->share;
  falls_->heeds = heeds_reports(next_step_);
}

bool LrScheduler::heeds_reports(int64_t steps) const {
  return steps >= schedule_.warmup_steps &&
         std::ranges::all_of(awaited_phases_, [&](const FreezeGroup* phase) {
           return !phase->windows.empty() &&
                  steps - phase->windows.front().begin >= schedule_.thaw_warmup_steps;
         });
}

bool LrScheduler::report(double metric) {
  if (!schedule_.plateau || !falls_->report(metric, *schedule_.plateau)) return false;
  detail::log(LogLevel::info, "The learning rates fall to ", falls_->share, " of the schedule's.");
  return true;
}

StateDict LrScheduler::state_dict() const { return falls_->state_dict(); }

Stateful::Commit LrScheduler::prepare_load(const StateDict& saved) {
  return [this, loaded = detail::RateFalls::from_state_dict("LrScheduler::prepare_load", saved)] {
    *falls_ = loaded;
  };
}

}  // namespace thaw
