#include "predictions.h"

#include <cmath>

#include <ATen/core/grad_mode.h>
#include <malloc.h>

#include <thaw/softmax/softmax.h>

namespace finetune {

void predict(thaw::text::SequenceClassifier& model, const Dataset& examples,
             const std::vector<std::vector<size_t>>& batches, const BatchVisitor& visit) {
  const at::NoGradGuard no_gradients;
  model->eval();
  for (size_t done = 0; const auto& rows : batches) {
    // glibc seldom uses an aligned block again while small ones lie around it.
    if (++done % 32 == 0) malloc_trim(0);
    const Batch batch = examples.batch(rows);
    if (!visit(model->logits(batch.input).cpu(), batch.labels.cpu())) return;
  }
}

void ReliabilityTally::add(const at::Tensor& logits, const at::Tensor& labels) {
  const auto probabilities = thaw::softmax(logits, {.temperature = temperature_});
  for (const auto& bin : thaw::reliability_bins(probabilities, labels)) {
    if (bin.count == 0) continue;
    auto& sum = sums_[bin.lower];
    sum.confidence += bin.confidence * static_cast<double>(bin.count);
    sum.accuracy += bin.accuracy * static_cast<double>(bin.count);
    sum.count += bin.count;
  }
}

Reliability ReliabilityTally::result() const {
  Reliability result;
  double examples = 0;
  for (const auto& [_, sum] : sums_) {
    const auto count = static_cast<double>(sum.count);
    result.bins.push_back({sum.confidence / count, sum.accuracy / count, sum.count});
    result.ece += std::abs(sum.accuracy - sum.confidence);
    examples += count;
  }
  result.ece /= examples;
  return result;
}

void ConfusionTally::add(const at::Tensor& logits, const at::Tensor& labels) {
  const auto answers = logits.argmax(1);
  for (int64_t i = 0; i < answers.size(0); ++i) {
    ++counts_[{labels.data_ptr<int64_t>()[i], answers.data_ptr<int64_t>()[i]}];
  }
}

double ConfusionTally::accuracy() const {
  int64_t right = 0;
  int64_t all = 0;
  for (const auto& [cell, count] : counts_) {
    right += cell.first == cell.second ? count : 0;
    all += count;
  }
  return static_cast<double>(right) / static_cast<double>(all);
}

std::vector<LabelScore> ConfusionTally::scores(const std::vector<std::string>& names) const {
  std::vector<LabelScore> scores(names.size());
  for (size_t i = 0; i < names.size(); ++i) scores[i].label = names[i];
  for (const auto& [cell, count] : counts_) {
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

}  // namespace finetune
