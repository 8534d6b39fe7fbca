// One class for a text, or for a pair of texts.
#include <map>

#include <ATen/ops/tensor.h>

#include <thaw/inspect/layer_analysis.h>
#include <thaw/softmax/cross_entropy.h>

#include "tasks/labelled.h"
#include "tasks/statistics.h"

namespace finetune {

namespace {

class Classify final : public LabelledTask {
 public:
  explicit Classify(const Table& train) : LabelledTask(Classes(train)) {}

  void encode(const Example& example, const Table& table, RowEncoder& encoder,
              std::vector<Sample>& samples) const override {
    samples.push_back({.row = encoder.row(example, table),
                       .classes = ids_of({&example.label, 1}, table, example.line)});
  }

  at::Tensor targets(Samples samples, int64_t /*length*/) const override {
    std::vector<int64_t> classes;
    for (const Sample* sample : samples) classes.push_back(sample->classes.front());
    return at::tensor(classes);
  }

  Reading read(const Model& model, const Batch& batch) const override {
    Reading reading{.logits = model.logits(batch.tokens).cpu(), .classes = batch.targets.cpu()};
    reading.loss = thaw::cross_entropy(reading.logits, reading.classes).item<double>();
    const at::Tensor best = reading.logits.argmax(1).to(at::kInt);
    for (const int32_t answer : std::span(best.data_ptr<int32_t>(), best.numel())) {
      reading.answers.push_back({.classes = {answer}});
    }
    return reading;
  }

  Scores score(std::span<const Sample> samples, std::span<const Answer> answers,
               double /*loss*/) const override {
    std::map<std::pair<int32_t, int32_t>, int64_t> counts;
    for (size_t i = 0; i < samples.size(); ++i) {
      ++counts[{samples[i].classes.front(), answers[i].classes.front()}];
    }
    auto scores = blank_scores();
    for (const auto& [cell, count] : counts) {
      const auto [label, answer] = cell;
      auto& score = scores[label];
      score.examples += count;
      scores[answer].answered += count;
      if (answer == label) {
        score.correct = count;
      } else if (count > score.mistaken_count) {
        score.mistaken_for = labels()[answer];
        score.mistaken_count = count;
      }
    }
    // As in scikit-learn, a class that is neither in the file nor among the answers has no F1.
    std::erase_if(scores, [](const auto& score) { return score.examples + score.answered == 0; });
    return {.metrics = {{"accuracy", total(scores).recall()}, {"macro_f1", macro_f1(scores)}},
            .labels = scores};
  }

  void aim_probes(thaw::LayerBatch& probe, const at::Tensor& targets) const override {
    probe.labels = targets;
  }
};

}  // namespace

std::unique_ptr<Task> make_classify(const Table& train) {
  return std::make_unique<Classify>(train);
}

}  // namespace finetune
