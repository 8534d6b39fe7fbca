#include "evaluation.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include <ATen/core/grad_mode.h>
#include <ATen/ops/cat.h>

#include <thaw/inspect/layer_analysis.h>
#include <thaw/softmax/calibration.h>
#include <thaw/softmax/cross_entropy.h>
#include <thaw/softmax/softmax.h>

#include "format.h"
#include "interrupt.h"
#include "progress.h"
#include "recipe.h"

namespace finetune {

namespace {

using thaw::text::SequenceClassifier;

/// On the CPU, in the order of Dataset::pass.
struct Predictions {
  at::Tensor logits;
  at::Tensor labels;

  at::Tensor hits() const { return logits.argmax(1) == labels; }
  double accuracy() const { return hits().to(at::kDouble).mean().item<double>(); }
};

/// With `interruptible`, an interrupt ends it early and the result is incomplete.
Predictions predict(SequenceClassifier& model, const Dataset& examples,
                    const std::vector<std::vector<size_t>>& batches, bool interruptible) {
  const at::NoGradGuard no_gradients;
  model->eval();
  std::vector<at::Tensor> logits, labels;
  for (const auto& rows : batches) {
    const Batch batch = examples.batch(rows);
    logits.push_back(model->logits(batch.input).cpu());
    labels.push_back(batch.labels.cpu());
    if (interruptible && interrupted()) break;
  }
  return {at::cat(logits), at::cat(labels)};
}

// Without mistakes the best fit is T = 0, and without hits it is infinite.
double calibrate(SequenceClassifier& model, const Dataset& validation, size_t batch_size) {
  if (validation.size() > 0) {
    const auto held_out = predict(model, validation, validation.pass(batch_size), false);
    const auto hits = held_out.hits().sum().item<int64_t>();
    if (std::min(hits, std::ssize(validation) - hits) >= 2) {
      return thaw::fit_temperature(held_out.logits, held_out.labels);
    }
  }
  say("not calibrating: that needs two right and two wrong answers on the validation examples");
  return 1;
}

Reliability reliability(const Predictions& predictions, double temperature) {
  const auto probabilities = thaw::softmax(predictions.logits, {.temperature = temperature});
  Reliability result{.ece = thaw::expected_calibration_error(probabilities, predictions.labels)};
  for (const auto& bin : thaw::reliability_bins(probabilities, predictions.labels)) {
    if (bin.count > 0) result.bins.push_back({bin.confidence, bin.accuracy, bin.count});
  }
  return result;
}

std::vector<LabelScore> score_labels(const Predictions& predictions,
                                     const std::vector<std::string>& names) {
  std::map<std::pair<size_t, size_t>, int64_t> confusion;
  const auto answers = predictions.logits.argmax(1);
  for (int64_t i = 0; i < answers.size(0); ++i) {
    ++confusion[{predictions.labels[i].item<int64_t>(), answers[i].item<int64_t>()}];
  }
  std::vector<LabelScore> scores(names.size());
  for (size_t i = 0; i < names.size(); ++i) scores[i].label = names[i];
  for (const auto& [cell, count] : confusion) {
    const auto [label, answer] = cell;
    auto& score = scores[label];
    score.examples += count;
    if (answer == label) {
      score.correct = count;
    } else if (count > score.mistaken_count) {
      score.mistaken_for = names[answer];
      score.mistaken_count = count;
    }
  }
  return scores;
}

/// Runs two encoders, so it reads only samples, sized to cost about a tenth of what training did.
std::vector<LayerScores> score_layers(SequenceClassifier& model, thaw::text::Encoder pretrained,
                                      const Data& data, size_t batch_size, size_t steps) {
  const size_t sample = std::clamp<size_t>(steps * batch_size / 8, 192, 1536);
  thaw::LayerAnalysis analysis(model, all_layers,
                               {.reference = pretrained, .probe = {.alpha = 100}});
  const auto read = [&](const Dataset& examples, size_t limit, auto phase) {
    for (const auto& rows : examples.pass(batch_size, limit)) {
      if (interrupted()) return;
      const Batch batch = examples.batch(rows);
      (analysis.*phase)({.forward = [&] { model->features(batch.input); },
                         .reference_forward = [&] { pretrained->forward(batch.input); },
                         .labels = batch.labels,
                         .mask = batch.input.attention_mask});
    }
  };
  read(data.train, sample, &thaw::LayerAnalysis::fit);
  read(data.test, sample / 3, &thaw::LayerAnalysis::score);
  if (interrupted()) return {};

  std::vector<LayerScores> scores;
  for (const auto& layer : analysis.results()) {
    scores.push_back({layer.name, layer.reference_accuracy.value(), layer.accuracy.value(),
                      layer.cka.value_or(NAN)});
  }
  return scores;
}

int64_t count_values(const std::vector<at::Tensor>& parameters) {
  int64_t count = 0;
  for (const auto& parameter : parameters) count += parameter.numel();
  return count;
}

/// The steps at which the frozen set changed, read from the windows of the freezer's groups.
std::vector<Thaw> list_thaws(const SequenceClassifier& model, const thaw::Freezer& freezer,
                             int64_t steps) {
  std::set<int64_t> edges;
  for (const auto& group : freezer.groups()) {
    for (const auto& window : group.windows) edges.insert({window.begin, window.end});
  }
  std::vector<Thaw> thaws;
  for (const int64_t step : edges) {
    Thaw event{step, "", count_values(model->parameters())};
    for (const auto& group : freezer.groups()) {
      const auto trains_at = [&](int64_t at) {
        return std::ranges::any_of(group.windows,
                                   [&](const auto& window) { return window.contains(at); });
      };
      if (!trains_at(step)) event.trainable_parameters -= count_values(group.parameters);
      if (trains_at(step) == trains_at(step - 1) || group.parameters.empty()) continue;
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
  if (folder.parent_path().filename() != "snapshots") return folder.filename().string();
  const auto name = folder.parent_path().parent_path().filename().string();
  const size_t dashes = name.rfind("--");
  return dashes == std::string::npos ? name : name.substr(dashes + 2);
}

}  // namespace

Validation validate(SequenceClassifier& model, const Dataset& examples, int64_t step,
                    size_t batch_size, const Team& team) {
  std::vector<std::vector<size_t>> batches;
  for (const auto& rows : examples.pass(batch_size)) {
    if (auto own = team.share(rows); !own.empty()) batches.push_back(std::move(own));
  }
  Validation own{step, 0, 0};
  size_t count = 0;
  if (!batches.empty()) {
    const auto held_out = predict(model, examples, batches, false);
    model->train();
    own.loss = thaw::cross_entropy(held_out.logits, held_out.labels).item<double>();
    own.accuracy = held_out.accuracy();
    count = static_cast<size_t>(held_out.labels.numel());
  }
  const Validation all{step, team.mean(own.loss, count), team.mean(own.accuracy, count)};
  say("step " + std::to_string(step) + ": validation loss " + fixed(all.loss, 3) + ", accuracy " +
      percent(all.accuracy));
  return all;
}

std::optional<Results> evaluate(SequenceClassifier& model, const thaw::Freezer& freezer,
                                const History& history, const Data& data,
                                const Arguments& arguments) {
  if (interrupted()) return std::nullopt;
  say("calibrating, testing and probing the layers");
  const auto batch_size = static_cast<size_t>(arguments.batch_size);
  const double temperature = calibrate(model, data.validation, batch_size);
  const auto test = predict(model, data.test, data.test.pass(batch_size), true);
  auto layers =
      score_layers(model, initial_encoder(arguments), data, batch_size, history.losses.size());
  if (interrupted()) return std::nullopt;

  const auto train_file = std::filesystem::absolute(arguments.train).lexically_normal();
  return Results{.model = model_name(arguments.model),
                 .data = (train_file.parent_path().filename() / train_file.filename()).string(),
                 .train_examples = std::ssize(data.train),
                 .validation_examples = std::ssize(data.validation),
                 .test_examples = std::ssize(data.test),
                 .history = history,
                 .thaws = list_thaws(model, freezer, history.steps()),
                 .test_accuracy = test.accuracy(),
                 .temperature = temperature,
                 .uncalibrated = reliability(test, 1),
                 .calibrated = reliability(test, temperature),
                 .layers = std::move(layers),
                 .labels = score_labels(test, data.label_names)};
}

}  // namespace finetune
