#include <algorithm>
#include <cmath>
#include <iomanip>

#include <ATen/ops/scalar_tensor.h>

#include <thaw/autofreeze/auto_freezer.h>

#include "autofreeze/evidence.h"
#include "autofreeze/policy.h"
#include "core/messages.h"

namespace thaw {
namespace {

bool can_thaw(const FreezeGroup& group) { return group.is_automatic && !group.parameters.empty(); }

/// All that the decisions depend on, beside the losses. The last bits of a baseline may differ
/// between machines.
std::string describe_auto_plan(const AutoFreezeOptions& options, const detail::ThawPolicy& policy) {
  std::string looks;
  for (const auto& look : policy.looks()) looks += detail::concat(" ", look.end);
  return detail::concat(policy.first_layers(), " of ", policy.layers(), " layers, ",
                        options.rates.total_steps, " steps, looks at", looks, ", baseline_loss ",
                        options.baseline_loss, ", tolerance ", options.tolerance, ", rate_boost ",
                        options.rate_boost, " and rest_share ", options.rest_share);
}

}  // namespace

std::string FreezeDecision::text() const {
  const auto outcome =
      layers_after == layers ? detail::concat("all ", layers, " layers train")
      : layers_after > layers_before
          ? detail::concat(layers_after, " of ", layers, " layers train")
          : detail::concat(layers - layers_after, " of ", layers, " layers stay frozen");
  return detail::concat(std::setprecision(3), from_validation ? "validation" : "training", " loss ",
                        loss, loss > limit ? " is above" : " is within", " the limit of ", limit,
                        ": ", outcome);
}

struct AutoFreezer::Run {
  Run(const AutoFreezeOptions& options, int64_t layers)
      : policy(options, layers),
        plan(describe_auto_plan(options, policy)),
        baseline_loss(options.baseline_loss),
        evidence{.losses = detail::LossMean(baseline_loss)},
        ranks_(options.ranks) {
    if (ranks_ != nullptr) ranks_lifetime_ = watch_lifetime(*ranks_);
  }

  /// Null for a process that trains alone.
  const Ranks* other_ranks() const {
    if (ranks_ == nullptr) return nullptr;
    if (ranks_lifetime_.expired()) detail::fail("AutoFreezer", "its `ranks` have been destroyed.");
    return ranks_->size() > 1 ? ranks_ : nullptr;
  }

  int64_t training_layers() const {
    const auto& decisions = evidence.decisions;
    return decisions.empty() ? policy.first_layers() : decisions.back().layers_after;
  }

  /// Null once there is nothing more to decide from training losses.
  const StepWindow* next_look() const {
    const bool is_over =
        training_layers() == policy.layers() || evidence.looks_done == std::ssize(policy.looks());
    return is_over ? nullptr : &policy.looks()[evidence.looks_done];
  }

  detail::ThawPolicy policy;
  std::string plan;
  double baseline_loss;
  detail::Evidence evidence;

 private:
  const Ranks* ranks_;
  std::weak_ptr<const void> ranks_lifetime_;
};

AutoFreezer::AutoFreezer(const ModuleRef& model, const Selector& layers,
                         const AutoFreezeOptions& options)
    : Freezer(model, layers, options.overrides, options.freeze),
      run_(std::make_unique<Run>(options, std::ranges::count_if(groups(), can_thaw))) {
  if (options.ranks == nullptr && launched_processes() > 1) {
    detail::fail(
        "AutoFreezer", "this is one of ", launched_processes(), " processes, which would ",
        "each decide alone. Set `ranks` to their World, or to a OneProcess if they should.");
  }
  if (const Ranks* ranks = run_->other_ranks()) {
    const auto plans = ranks->all_gather(detail::concat(run_->plan, " (baseline_loss is ",
                                                        std::hexfloat, options.baseline_loss, ")"));
    for (size_t rank = 1; rank < plans.size(); ++rank) {
      if (plans[rank] == plans[0]) continue;
      detail::fail("AutoFreezer", "rank 0 has ", plans[0], ", but rank ", rank, " has ",
                   plans[rank], ".");
    }
  }
  set_windows();
}

AutoFreezer::~AutoFreezer() = default;
AutoFreezer::AutoFreezer(AutoFreezer&&) noexcept = default;
AutoFreezer& AutoFreezer::operator=(AutoFreezer&&) noexcept = default;

AutoFreezer::Run& AutoFreezer::run() const {
  if (!run_) detail::fail("AutoFreezer", "this one has been moved from.");
  return *run_;
}

const std::vector<FreezeDecision>& AutoFreezer::decisions() const {
  return run().evidence.decisions;
}

bool AutoFreezer::apply(int64_t step) {
  auto& evidence = run().evidence;
  if (const StepWindow* look = run().next_look(); look != nullptr && step >= look->end) {
    if (evidence.losses.weight() == 0) {
      detail::fail("AutoFreezer::apply", "step ", step, " needs the losses of steps ", look->begin,
                   " to ", look->end - 1, ". Call observe in each step, and to resume a run give ",
                   "this freezer to its Checkpointer.");
    }
    decide(look->end, evidence.losses.sum() / evidence.losses.weight(), false);
    evidence.losses = detail::LossMean(run().baseline_loss);
    ++evidence.looks_done;
  }
  const bool changed = Freezer::apply(step);
  evidence.step = step;
  return changed;
}

void AutoFreezer::observe(const at::Tensor& loss, double weight) {
  constexpr auto caller = "AutoFreezer::observe";
  auto& evidence = run().evidence;
  if (!evidence.step) detail::fail(caller, "no step has been applied yet.");
  if (!std::isfinite(weight) || weight < 0) {
    detail::fail(caller, "the weight is ", weight, ", but must be finite and not negative.");
  }
  if (weight > 0 && (!loss.defined() || loss.numel() != 1)) {
    detail::fail(caller, "the loss must be one number, but has ", loss.defined() ? loss.numel() : 0,
                 ".");
  }
  const StepWindow* look = run().next_look();
  if (look == nullptr || !look->contains(*evidence.step)) return;

  const Ranks* ranks = run().other_ranks();
  if (ranks == nullptr) {
    if (weight > 0) evidence.losses.add(loss, weight);
    return;
  }
  // Joined now, so that all ranks have one state, and a run may resume on another number of them.
  const double all_weight = ranks->mean(weight) * ranks->size();
  if (all_weight == 0) return;
  const double mean = ranks->mean(weight > 0 ? loss.item<double>() : 0, weight);
  evidence.losses.add(at::scalar_tensor(mean, at::device(at::kCPU).dtype(at::kDouble)), all_weight);
}

bool AutoFreezer::report(double loss) {
  auto& evidence = run().evidence;
  const int64_t step = evidence.step.value_or(-1) + 1;
  const int64_t before = run().training_layers();
  if (before == run().policy.layers() || !run().policy.heeds_validation(step)) return false;
  if (const Ranks* ranks = run().other_ranks()) loss = ranks->mean(loss);
  if (!std::isfinite(loss)) loss = run().baseline_loss;
  evidence.best_validation = std::min(loss, evidence.best_validation.value_or(loss));
  decide(step, *evidence.best_validation, true);
  return run().training_layers() > before;
}

void AutoFreezer::decide(int64_t step, double loss, bool from_validation) {
  const auto& policy = run().policy;
  const int64_t before = run().training_layers();
  const FreezeDecision decision{.step = step,
                                .from_validation = from_validation,
                                .loss = loss,
                                .limit = policy.limit(step),
                                .layers_before = before,
                                .layers_after = std::max(before, policy.layers_for(loss, step)),
                                .layers = policy.layers()};
  run().evidence.decisions.push_back(decision);
  detail::log(LogLevel::info, "step ", step, ": ", decision.text());
  set_windows();
}

// From the decisions alone, so that a resumed run has the windows and rates of an unbroken one.
void AutoFreezer::set_windows() {
  const auto& policy = run().policy;
  int64_t from_top = 0;
  for (FreezeGroup& group : editable_groups()) {
    if (!can_thaw(group)) continue;
    group.windows.clear();
    group.rate_scales.clear();
    double catch_up = 1;
    if (++from_top <= policy.first_layers()) {
      group.windows.push_back({0, never});
      group.rate_scales[0] = policy.boost(policy.first_layers());
    }
    for (const FreezeDecision& decision : decisions()) {
      if (decision.layers_after < from_top) continue;
      if (group.windows.empty()) {
        group.windows.push_back({decision.step, policy.rest_step()});
        catch_up = policy.catch_up(decision.step);
      }
      // The two factors answer one lack of progress, so they do not multiply.
      group.rate_scales[decision.step] = std::max(catch_up, policy.boost(decision.layers_after));
    }
  }
}

std::string AutoFreezer::state() const { return run().evidence.save(run().plan); }

Stateful::Commit AutoFreezer::prepare_state(std::string_view caller, std::string_view state) {
  const auto& policy = run().policy;
  auto loaded = detail::Evidence::load(caller, state, run().plan, run().baseline_loss);
  bool is_sound = loaded.looks_done >= 0 && loaded.looks_done <= std::ssize(policy.looks()) &&
                  loaded.losses.weight() >= 0 && loaded.step != never;
  for (int64_t layers = policy.first_layers(); const auto& decision : loaded.decisions) {
    is_sound = is_sound && policy.heeds_validation(decision.step) &&
               decision.layers_after >= layers && decision.layers_after <= policy.layers();
    layers = decision.layers_after;
  }
  if (!is_sound)
    detail::fail(caller, "the state is damaged: it must come from AutoFreezer::state.");
  return [this, loaded = std::move(loaded)] {
    run().evidence = loaded;
    set_windows();
  };
}

}  // namespace thaw
