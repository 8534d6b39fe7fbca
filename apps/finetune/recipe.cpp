#include "recipe.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include <nlohmann/json.hpp>

#include <thaw/core/tree.h>

#include "adapter.h"
#include "format.h"
#include "progress.h"
#include "tasks/defaults.h"

namespace finetune {

namespace {

int64_t count_steps(const Arguments& arguments, int64_t steps_per_epoch) {
  const TaskDefaults& defaults = defaults_of(arguments.table.task);
  const int64_t usual = std::clamp((enough_steps + steps_per_epoch - 1) / steps_per_epoch,
                                   defaults.least_epochs, defaults.most_epochs);
  if (!arguments.epochs) return arguments.max_steps.value_or(usual * steps_per_epoch);
  return std::min(*arguments.epochs * steps_per_epoch, arguments.max_steps.value_or(thaw::never));
}

// Narrow models take higher rates: 2e-4 suits MiniLM (width 384), and 5e-5 BERT base (768).
double full_learning_rate(const Arguments& arguments, int64_t width) {
  const TaskDefaults& defaults = defaults_of(arguments.table.task);
  return std::min(2e-3, defaults.learning_rate *
                            std::pow(384 / static_cast<double>(width), defaults.width_power));
}

// An adapter starts at zero and has few values to move, so it takes far larger steps.
double default_learning_rate(const Arguments& arguments, int64_t width) {
  const double full = full_learning_rate(arguments, width);
  return arguments.lora ? std::min(2e-3, 10 * full) : full;
}

bool thaws_from_top(const Arguments& arguments) {
  return defaults_of(arguments.table.task).has_new_head && !arguments.from_scratch;
}

thaw::FreezeSchedule top_down(const Anatomy& anatomy, int64_t steps_between_thaws,
                              bool with_embeddings) {
  auto schedule =
      thaw::FreezeSchedule::top_down(with_embeddings ? anatomy.layers : anatomy.above_embeddings(),
                                     {.every = steps_between_thaws});
  if (!with_embeddings) return schedule;
  const auto thaw_at = [&](const std::vector<std::string>& parts, int64_t step) {
    for (const auto& part : parts) {
      schedule = schedule + thaw::FreezeSchedule::unfreeze_at({{part, step}});
    }
  };
  thaw_at(anatomy.beside_embeddings, (anatomy.depth + 1) * steps_between_thaws);
  thaw_at(anatomy.new_in_layers, 0);
  return schedule;
}

thaw::FreezeSchedule freeze_schedule(const Arguments& arguments, const Anatomy& anatomy,
                                     int64_t steps_between_thaws) {
  thaw::FreezeSchedule schedule;
  if (arguments.schedule.empty()) {
    const bool may_train_embeddings = !arguments.lora || !arguments.lora_targets.empty();
    if (thaws_from_top(arguments)) {
      schedule = top_down(anatomy, steps_between_thaws, may_train_embeddings);
    }
  } else if (arguments.schedule == "auto") {
    for (const auto& name : anatomy.new_in_layers) {
      schedule = schedule + thaw::FreezeSchedule::unfreeze_at({{name, 0}});
    }
  } else if (arguments.schedule != "none") {
    schedule = thaw::FreezeSchedule::read(arguments.schedule);
  }
  if (arguments.freeze.empty()) return schedule;
  // "*" must stand alone, and "**" is the same with room for exceptions.
  auto rules = nlohmann::json::parse(schedule.to_json());
  for (auto& rule : rules["rules"]) {
    if (rule.value("select", "") == "*") rule["select"] = "**";
  }
  return thaw::FreezeSchedule::from_json(rules.dump()) +
         thaw::FreezeSchedule::unfreeze_at({{arguments.freeze, thaw::never}});
}

int64_t first_training_step(const thaw::Freezer& freezer, const at::Tensor& parameter) {
  if (!can_train(parameter)) return thaw::never;
  for (const auto& group : freezer.groups()) {
    if (std::ranges::any_of(group.parameters,
                            [&](const auto& p) { return p.is_same(parameter); })) {
      return group.windows.empty() ? thaw::never : group.windows.front().begin;
    }
  }
  return 0;
}

}  // namespace

Recipe::Recipe(const Arguments& arguments, const Anatomy& anatomy, int64_t steps_per_epoch)
    : anatomy(anatomy),
      steps_per_epoch(steps_per_epoch),
      steps(count_steps(arguments, steps_per_epoch)),
      learning_rate(
          arguments.learning_rate.value_or(default_learning_rate(arguments, anatomy.width))),
      layer_decay(thaws_from_top(arguments) ? 0.9 : 1.0) {
  // What trains whole beside an adapter keeps the rates that it has without one.
  whole_learning_rate =
      arguments.lora ? full_learning_rate(arguments, anatomy.width) : learning_rate;
  if (defaults_of(arguments.table.task).has_new_head) {
    head_learning_rate =
        arguments.head_learning_rate.value_or(std::min(25 * whole_learning_rate, 0.01));
  }
  // The new head learns alone at first, and everything has thawed after a quarter of the run.
  // With --patience the epochs are only a limit, and a slow start would pass for a stall.
  const int64_t expected = arguments.patience ? std::min(steps, 3 * steps_per_epoch) : steps;
  const int64_t between_thaws = std::max<int64_t>(1, expected / 4 / (anatomy.depth + 1));
  freezing = freeze_schedule(arguments, anatomy, between_thaws);
  rates = {.warmup_steps = expected / 30, .total_steps = steps, .thaw_warmup_steps = between_thaws};
  is_automatic = arguments.schedule == "auto";
  if (is_automatic) rates.thaw_warmup_steps = rates.warmup_steps;
}

std::unique_ptr<thaw::Freezer> Recipe::freezer(const Model& model) const {
  return std::make_unique<thaw::Freezer>(model.module(), freezing);
}

void Recipe::check_thaws(const Model& model, const thaw::Freezer& freezer, bool validates) const {
  const at::Tensor head = thaw::get_parameter(model.module(), anatomy.head + ".weight");
  for (const auto& group : freezer.groups()) {
    int64_t earliest = group.windows.empty() ? thaw::never : group.windows.front().begin;
    // The first validation only sets the loss to beat, and each phase takes at least one more.
    if (group.phase > 0 && validates) earliest = (group.phase + 1) * steps_per_epoch;
    if (earliest < steps || std::ranges::none_of(group.parameters, can_train)) continue;

    if (!model.has_trained_head() &&
        std::ranges::any_of(group.parameters, [&](const auto& p) { return p.is_same(head); })) {
      throw std::runtime_error(
          "the head starts at zero and never trains in this run, so nothing would be learnt; "
          "change --freeze or --schedule");
    }
    if (earliest != thaw::never) {
      say("warning: " + group.name + " will not thaw: the run ends after " +
          counted(steps, "step") + ", and its thaw is not before step " + grouped(earliest));
    } else if (group.phase > 0) {
      say("warning: " + group.name +
          " will not thaw: on_plateau needs validation examples (see --validation-share)");
    }
  }
}

thaw::AdamW Recipe::optimizer(const Model& model) const {
  thaw::ParameterGroupOptions options{.layers = anatomy.layers, .layer_decay = layer_decay};
  if (whole_learning_rate != learning_rate) {
    for (const auto& name : model.new_modules())
      options.rules.push_back({name, whole_learning_rate});
  }
  if (head_learning_rate) options.rules.push_back({anatomy.head, head_learning_rate});
  const double lowest_rate = learning_rate * std::pow(layer_decay, anatomy.depth + 1);
  for (const auto& part : anatomy.beside_embeddings) options.rules.push_back({part, lowest_rate});
  for (const auto& name : anatomy.new_in_layers) options.rules.push_back({name, learning_rate});
  const auto groups = thaw::parameter_groups(model.module(), options);
  return thaw::AdamW(groups, {.lr = learning_rate, .weight_decay = 0.01});
}

std::optional<thaw::FrozenCache> Recipe::cache(const Model& model, const thaw::Freezer& freezer,
                                               int64_t megabytes) const {
  const auto thaws_early = [&](const auto& entry) {
    return std::min(first_training_step(freezer, entry.second), steps) < 2 * steps_per_epoch;
  };
  const auto stays_frozen = [&](const std::string& part) {
    return std::ranges::none_of(thaw::select_parameters(model.module(), part), thaws_early);
  };
  if (megabytes == 0 || !std::ranges::all_of(anatomy.beside_embeddings, stays_frozen)) {
    return std::nullopt;
  }
  std::string stages;
  int64_t count = 0;
  for (const auto& layer : thaw::select_modules(model.module(), anatomy.layers)) {
    if (!stays_frozen(layer.name)) break;
    stages += (count++ == 0 ? "" : ", ") + layer.name;
  }
  // Looking embeddings up is as quick as looking them up in a cache.
  if (count < 2) return std::nullopt;
  return thaw::FrozenCache(model.module(), stages,
                           {.max_bytes = megabytes << 20, .batch_misses = model.has_exact_rows()});
}

}  // namespace finetune
