// One number for a text, or for a pair of texts.
//
// The model trains on standardised scores, so that one learning rate suits ratings and prices
// alike.
#include <algorithm>
#include <cmath>

#include <ATen/ops/mse_loss.h>
#include <ATen/ops/tensor.h>

#include <thaw/inspect/layer_analysis.h>

#include "tasks/statistics.h"
#include "tasks/task.h"

namespace finetune {

namespace {

/// A head without a bias could not add the mean back.
OutputScale standard_scale(const Table& train, bool can_shift) {
  const auto& examples = train.examples;
  const auto [lowest, highest] = std::ranges::minmax_element(examples, {}, &Example::score);
  if (lowest->score == highest->score) {
    throw DataError(train.file, 0, "every row has the same score, so there is nothing to learn");
  }
  const auto count = static_cast<double>(examples.size());
  double mean = 0;
  double variance = 0;
  for (const auto& example : examples) mean += can_shift ? example.score / count : 0;
  for (const auto& example : examples) variance += std::pow(example.score - mean, 2) / count;
  return {std::sqrt(variance), mean};
}

class Regress final : public Task {
 public:
  explicit Regress(OutputScale scale) : Task({"score"}), scale_(scale) {}

  void encode(const Example& example, const Table& table, RowEncoder& encoder,
              std::vector<Sample>& samples) const override {
    samples.push_back({.row = encoder.row(example, table), .score = example.score});
  }

  at::Tensor targets(Samples samples, int64_t /*length*/) const override {
    std::vector<float> scores;
    for (const Sample* sample : samples) {
      scores.push_back(static_cast<float>((sample->score - scale_.shift) / scale_.factor));
    }
    return at::tensor(scores).unsqueeze(1);
  }

  Reading read(const Model& model, const Batch& batch) const override {
    const at::Tensor outputs = model.logits(batch.tokens).cpu().contiguous();
    Reading reading{.loss = at::mse_loss(outputs, batch.targets.cpu()).item<double>()};
    for (const float output : std::span(outputs.data_ptr<float>(), outputs.numel())) {
      reading.answers.push_back({.score = output * scale_.factor + scale_.shift});
    }
    return reading;
  }

  Scores score(std::span<const Sample> samples, std::span<const Answer> answers,
               double loss) const override {
    Scores scores;
    for (const auto& sample : samples) scores.truths.push_back(sample.score);
    for (const auto& answer : answers) scores.estimates.push_back(answer.score);
    scores.metrics = {{"spearman", spearman(scores.truths, scores.estimates)},
                      {"pearson", pearson(scores.truths, scores.estimates)},
                      {"rmse", std::sqrt(loss) * scale_.factor}};
    return scores;
  }

  void aim_probes(thaw::LayerBatch& probe, const at::Tensor& targets) const override {
    probe.targets = targets;
  }
  OutputScale output_scale() const override { return scale_; }

 private:
  OutputScale scale_;
};

}  // namespace

std::unique_ptr<Task> make_regress(const Table& train, const Anatomy& anatomy) {
  return std::make_unique<Regress>(standard_scale(train, anatomy.head_has_bias));
}

}  // namespace finetune
