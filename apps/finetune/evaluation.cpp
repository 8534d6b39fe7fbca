#include "evaluation.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <set>

#include <thaw/inspect/layer_analysis.h>

#include "adapter.h"
#include "auto_schedule.h"
#include "best_epoch.h"
#include "calibration.h"
#include "interrupt.h"
#include "measure.h"
#include "progress.h"
#include "ranks.h"

namespace finetune {

namespace {

/// Runs two models, so it reads only samples, sized to cost about a twentieth of what training did.
void score_layers(const Model& model, const Model& pretrained, const Anatomy& anatomy,
                  const Data& data, const Dataset& held_out, size_t batch_size, size_t seen,
                  Results& results) {
  thaw::LayerAnalysis analysis(model.module(), anatomy.layers,
                               {.reference = pretrained.module(), .probe = {.alpha = 100}});
  const auto read = [&](const Dataset& examples, size_t limit, auto phase) {
    for (const auto& rows : examples.pass(batch_size, limit)) {
      if (interrupted()) return;
      const Batch batch = examples.batch(rows);
      thaw::LayerBatch probe{
          .forward = [&] { model.loss(batch.tokens, batch.targets); },
          .reference_forward = [&] { pretrained.loss(batch.tokens, batch.targets); },
          .mask = batch.tokens.mask};
      data.task().aim_probes(probe, batch.targets);
      (analysis.*phase)(probe);
    }
  };
  if (data.task().labels().empty()) {
    read(held_out, std::clamp<size_t>(seen / 64, 16, 64), &thaw::LayerAnalysis::score);
  } else {
    const size_t sample = std::clamp<size_t>(seen / 24, 192, 1536);
    read(data.train, sample, &thaw::LayerAnalysis::fit);
    read(held_out, sample / 3, &thaw::LayerAnalysis::score);
  }
  if (interrupted()) return;

  for (const auto& layer : analysis.results()) {
    results.probe_metric = layer.accuracy ? "accuracy" : layer.r2 ? "r2" : "";
    results.layers.push_back(
        {layer.name, layer.reference_accuracy.value_or(layer.reference_r2.value_or(NAN)),
         layer.accuracy.value_or(layer.r2.value_or(NAN)), layer.cka.value_or(NAN)});
  }
}

/// The steps at which the frozen set changed, read from the windows of the freezer's groups.
std::vector<Thaw> list_thaws(const Model& model, const thaw::Freezer& freezer, int64_t steps) {
  std::set<int64_t> edges;
  for (const auto& group : freezer.groups()) {
    for (const auto& window : group.windows) edges.insert({window.begin, window.end});
  }
  std::vector<Thaw> thaws;
  for (const int64_t step : edges) {
    Thaw event{step, "", count_trainable(model.parameters())};
    for (const auto& group : freezer.groups()) {
      const auto trains_at = [&](int64_t at) {
        return std::ranges::any_of(group.windows,
                                   [&](const auto& window) { return window.contains(at); });
      };
      if (!trains_at(step)) event.trainable_parameters -= count_trainable(group.parameters);
      if (trains_at(step) == trains_at(step - 1) || count_trainable(group.parameters) == 0)
        continue;
      if (!event.change.empty()) event.change += "; ";
      event.change += (trains_at(step) ? "thawed " : "froze ") + group.name;
    }
    if (step > 0 && step < steps && !event.change.empty()) thaws.push_back(std::move(event));
  }
  return thaws;
}

/// A folder of the hub's cache is named after a commit, and its grandparent after the model.
std::string model_name(const std::filesystem::path& path) {
  const auto folder = std::filesystem::canonical(path);
  std::error_code ignored;
  const char* home = std::getenv("HOME");
  if (home && std::filesystem::equivalent(folder, home, ignored))
    return "model";  // Not the user's name.
  if (folder.parent_path().filename() != "snapshots") return folder.filename().string();
  const auto name = folder.parent_path().parent_path().filename().string();
  const size_t dashes = name.rfind("--");
  return dashes == std::string::npos ? name : name.substr(dashes + 2);
}

}  // namespace

std::optional<Results> evaluate(const Model& model, const Anatomy& anatomy,
                                const thaw::Freezer& freezer, const History& history,
                                const Data& data, const Arguments& arguments) {
  if (interrupted()) return std::nullopt;
  say("measuring the model and probing its layers");
  const auto batch_size = arguments.rows_at_once();
  Results results{
      .model = model_name(arguments.model),
      .data = arguments.train.filename().string(),
      .task = data.purpose.task,
      .labels = std::ssize(data.purpose.labels),
      .train_examples = data.train.examples(),
      .validation_examples = data.validation.examples(),
      .test_examples = data.test.examples(),
      .history = history,
      .kept_step = arguments.keeps_best ? best_validation(history)->step : history.steps(),
      .thaws = list_thaws(model, freezer, history.steps()),
      .decisions = list_decisions(freezer),
      .temperature = calibrate(model, data, batch_size)};

  const Dataset& held_out = data.test.size() > 0 ? data.test : data.validation;
  if (held_out.size() == 0) return results;
  ReliabilityTally uncalibrated(1), calibrated(results.temperature.value_or(1));
  const auto measured = measure(model, held_out, batch_size, thaw::OneProcess(),
                                [&](const Rows&, const auto& reading) {
                                  uncalibrated.add(reading);
                                  calibrated.add(reading);
                                  return !interrupted();
                                });
  if (!measured) return std::nullopt;
  results.scores = measured->scores;
  results.uncalibrated = uncalibrated.result();
  results.calibrated = calibrated.result();

  const auto pretrained = load_model(base_of(arguments), data.purpose);
  try {
    score_layers(model, *pretrained, anatomy, data, held_out, batch_size,
                 history.steps() * arguments.batch_size, results);
  } catch (const thaw::Error& error) {  // The model is good without them.
    say("warning: the report has no scores for the layers: " + cause_of(error));
  }
  if (interrupted()) return std::nullopt;
  return results;
}

}  // namespace finetune
