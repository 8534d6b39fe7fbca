// Any number of labels for a text. A label applies where its probability is over a half.
#include <algorithm>

#include <ATen/ops/binary_cross_entropy_with_logits.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

#include <thaw/inspect/layer_analysis.h>

#include "tasks/labelled.h"
#include "tasks/statistics.h"

namespace finetune {

namespace {

class MultiLabel final : public LabelledTask {
 public:
  explicit MultiLabel(const Table& train) : LabelledTask(Classes(train)) {}

  void encode(const Example& example, const Table& table, RowEncoder& encoder,
              std::vector<Sample>& samples) const override {
    // Two spellings may be one label.
    auto classes = ids_of(example.labels, table, example.line);
    std::ranges::sort(classes);
    classes.erase(std::ranges::unique(classes).begin(), classes.end());
    samples.push_back({.row = encoder.row(example, table), .classes = std::move(classes)});
  }

  at::Tensor targets(Samples samples, int64_t /*length*/) const override {
    at::Tensor targets = at::zeros({std::ssize(samples), std::ssize(labels())}, at::kFloat);
    auto applies = targets.accessor<float, 2>();
    for (int64_t row = 0; row < std::ssize(samples); ++row) {
      for (const int32_t label : samples[row]->classes) applies[row][label] = 1;
    }
    return targets;
  }

  Reading read(const Model& model, const Batch& batch) const override {
    const at::Tensor logits = model.logits(batch.tokens).cpu(), targets = batch.targets.cpu();
    // A sigmoid is a softmax between the logit and zero.
    Reading reading{.loss = at::binary_cross_entropy_with_logits(logits, targets).item<double>(),
                    .logits = at::stack({at::zeros_like(logits), logits}, 2).flatten(0, 1),
                    .classes = targets.flatten().to(at::kLong)};
    const auto values = logits.accessor<float, 2>();
    for (int64_t row = 0; row < logits.size(0); ++row) {
      auto& answer = reading.answers.emplace_back();
      for (int32_t label = 0; label < logits.size(1); ++label) {
        if (values[row][label] > 0) answer.classes.push_back(label);
      }
    }
    return reading;
  }

  Scores score(std::span<const Sample> samples, std::span<const Answer> answers,
               double /*loss*/) const override {
    auto scores = blank_scores();
    for (size_t i = 0; i < samples.size(); ++i) {
      for (const int32_t label : samples[i].classes) ++scores[label].examples;
      for (const int32_t label : answers[i].classes) {
        ++scores[label].answered;
        scores[label].correct += std::ranges::count(samples[i].classes, label);
      }
    }
    Metrics metrics = micro_metrics(scores);
    metrics.emplace_back("macro_f1", macro_f1(scores));
    return {.metrics = metrics, .labels = scores};
  }

  void aim_probes(thaw::LayerBatch& probe, const at::Tensor& targets) const override {
    probe.targets = targets;
  }
};

}  // namespace

std::unique_ptr<Task> make_multi_label(const Table& train) {
  return std::make_unique<MultiLabel>(train);
}

}  // namespace finetune
