#include <algorithm>
#include <cmath>
#include <numbers>
#include <unordered_map>

#include <torch/optim/lbfgs.h>

#include <thaw/train/lr_schedule.h>

#include "core/messages.h"
#include "train/checkpoint/restored_rate.h"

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
}

/// From 0 to 1 over `length` steps, then 1.
double ramp(int64_t step, int64_t length) {
  return step >= length ? 1.0 : static_cast<double>(step) / static_cast<double>(length);
}

double thaw_factor(const FreezeGroup& group, int64_t step, int64_t length) {
  for (const auto& window : group.windows) {
    if (window.begin > 0 && window.contains(step)) return ramp(step - window.begin, length);
  }
  return 1.0;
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
    : optimizer_(&optimizer), schedule_(schedule) {
  check_lr_schedule("LrScheduler", schedule);
  if (schedule.thaw_warmup_steps > 0) {
    detail::fail("LrScheduler", "thaw_warmup_steps needs the Freezer as a third argument.");
  }
  for (const auto& group : optimizer.param_groups()) {
    rates_.push_back({detail::programs_rate(group.options())});
  }
}

LrScheduler::LrScheduler(torch::optim::Optimizer& optimizer, const LrSchedule& schedule,
                         const Freezer& freezer)
    : optimizer_(&optimizer), schedule_(schedule) {
  check_lr_schedule("LrScheduler", schedule);
  if (dynamic_cast<torch::optim::LBFGS*>(&optimizer) != nullptr) {
    detail::fail("LrScheduler", "LBFGS moves all parameters as one vector, frozen ones included, ",
                 "so it cannot follow a Freezer.");
  }
  std::unordered_map<const void*, const FreezeGroup*> freeze_groups;
  for (const auto& group : freezer.groups()) {
    if (schedule.thaw_warmup_steps == 0) break;
    for (const auto& tensor : group.parameters)
      freeze_groups[tensor.unsafeGetTensorImpl()] = &group;
  }

  std::vector<torch::optim::OptimizerParamGroup> split;
  for (const auto& group : optimizer.param_groups()) {
    std::unordered_map<const FreezeGroup*, size_t> parts;
    for (const auto& parameter : group.params()) {
      const FreezeGroup* thaws_with = freeze_groups[parameter.unsafeGetTensorImpl()];
      const auto [part, is_new] = parts.emplace(thaws_with, split.size());
      if (is_new) {
        split.emplace_back(std::vector<at::Tensor>(), group.options().clone());
        rates_.push_back({detail::programs_rate(group.options()), thaws_with});
      }
      split[part->second].params().push_back(parameter);
    }
  }
  optimizer.param_groups().swap(split);
}

void LrScheduler::apply(int64_t step) {
  auto& groups = optimizer_->param_groups();
  if (groups.size() != rates_.size()) {
    detail::fail("LrScheduler::apply", "the optimizer has ", groups.size(), " groups, but had ",
                 rates_.size(), " when this was made. Add every group first, frozen or not.");
  }
  const double factor = schedule_.factor(step);
  for (size_t i = 0; i < groups.size(); ++i) {
    const auto& [full, thaws_with] = rates_[i];
    const double own =
        thaws_with == nullptr ? 1.0 : thaw_factor(*thaws_with, step, schedule_.thaw_warmup_steps);
    detail::set_absolute_rate(groups[i].options(), full * factor * own);
  }
}

}  // namespace thaw
