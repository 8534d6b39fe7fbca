#include "recipe.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include <nlohmann/json.hpp>

#include <thaw/core/tree.h>
#include <thaw/random/state.h>
#include <thaw/random/tracker.h>

#include "format.h"
#include "progress.h"

namespace finetune {

namespace {

int64_t count_steps(const Arguments& arguments, int64_t steps_per_epoch) {
  if (!arguments.epochs) return arguments.max_steps.value_or(3 * steps_per_epoch);
  return std::min(*arguments.epochs * steps_per_epoch, arguments.max_steps.value_or(thaw::never));
}

// Narrow models take higher rates: 2e-4 suits MiniLM (width 384), and 5e-5 BERT base (768).
double default_learning_rate(const thaw::text::EncoderConfig& config) {
  return std::min(2e-3, 2e-4 * std::pow(384 / static_cast<double>(config.hidden_size), 2));
}

thaw::FreezeSchedule freeze_schedule(const Arguments& arguments, int64_t steps_between_thaws) {
  thaw::FreezeSchedule schedule;
  if (arguments.schedule.empty()) {
    if (!arguments.from_scratch) {
      schedule = thaw::FreezeSchedule::top_down(all_layers, {.every = steps_between_thaws});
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
  for (const auto& group : freezer.groups()) {
    if (std::ranges::any_of(group.parameters,
                            [&](const auto& p) { return p.is_same(parameter); })) {
      return group.windows.empty() ? thaw::never : group.windows.front().begin;
    }
  }
  return 0;
}

}  // namespace

thaw::text::Encoder initial_encoder(const Arguments& arguments) {
  if (!arguments.from_scratch) return thaw::text::load_encoder(arguments.model);
  thaw::RngTracker rng;
  const auto fork = rng.fork(rng.add(thaw::derive_seed(arguments.seed, "encoder")));
  return thaw::text::Encoder(thaw::text::load_encoder_config(arguments.model));
}

Recipe::Recipe(const Arguments& arguments, const thaw::text::EncoderConfig& config,
               int64_t steps_per_epoch)
    : steps_per_epoch(steps_per_epoch),
      steps(count_steps(arguments, steps_per_epoch)),
      learning_rate(arguments.learning_rate.value_or(default_learning_rate(config))),
      head_learning_rate(arguments.head_learning_rate.value_or(std::min(25 * learning_rate, 0.01))),
      layer_decay(arguments.from_scratch ? 1.0 : 0.9) {
  // The new head learns alone at first, and everything has thawed after a quarter of the run.
  const int64_t between_thaws = std::max<int64_t>(1, steps / 4 / (config.num_hidden_layers + 1));
  freezing = freeze_schedule(arguments, between_thaws);
  rates = {.warmup_steps = steps / 30, .total_steps = steps, .thaw_warmup_steps = between_thaws};
}

void Recipe::check_thaws(const thaw::text::SequenceClassifier& model, const thaw::Freezer& freezer,
                         bool validates) const {
  const at::Tensor head = thaw::get_parameter(model, "head.weight");
  for (const auto& group : freezer.groups()) {
    int64_t earliest = group.windows.empty() ? thaw::never : group.windows.front().begin;
    // The first validation only sets the loss to beat, and each phase takes at least one more.
    if (group.phase > 0 && validates) earliest = (group.phase + 1) * steps_per_epoch;
    if (earliest < steps || group.parameters.empty()) continue;

    if (std::ranges::any_of(group.parameters, [&](const auto& p) { return p.is_same(head); })) {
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

thaw::AdamW Recipe::optimizer(const thaw::text::SequenceClassifier& model) const {
  const auto groups =
      thaw::parameter_groups(model, {.rules = {{.select = "head", .lr = head_learning_rate}},
                                     .layers = all_layers,
                                     .layer_decay = layer_decay});
  return thaw::AdamW(groups, {.lr = learning_rate, .weight_decay = 0.01});
}

std::optional<thaw::FrozenCache> Recipe::cache(const thaw::text::SequenceClassifier& model,
                                               const thaw::Freezer& freezer,
                                               int64_t megabytes) const {
  const auto thaws_early = [&](const auto& entry) {
    return std::min(first_training_step(freezer, entry.second), steps) < 2 * steps_per_epoch;
  };
  std::string stages;
  for (const auto& [name, layer] : thaw::select_modules(model, all_layers)) {
    if (std::ranges::any_of(thaw::named_parameters(layer), thaws_early)) break;
    stages += (stages.empty() ? "" : ", ") + name;
  }
  // Looking embeddings up is as quick as looking them up in a cache.
  if (megabytes == 0 || stages.empty() || stages == "embeddings") return std::nullopt;
  // On the CPU, a row of this encoder has the same bits in any batch.
  const bool on_cpu = thaw::device_of(model).is_cpu();
  return thaw::FrozenCache(model, stages, {.max_bytes = megabytes << 20, .batch_misses = on_cpu});
}

}  // namespace finetune
