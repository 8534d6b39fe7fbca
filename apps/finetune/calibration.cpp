#include "calibration.h"

#include <algorithm>
#include <cmath>

#include <ATen/ops/cat.h>

#include <thaw/softmax/calibration.h>
#include <thaw/softmax/softmax.h>

#include "measure.h"
#include "progress.h"

namespace finetune {

// Without mistakes the best fit is T = 0, and without hits it is infinite.
std::optional<double> calibrate(const Model& model, const Data& data, size_t batch_size) {
  if (!data.task().has_classes()) return std::nullopt;
  // The fit needs all its logits at once, and one number does not need many.
  int64_t most_choices = 1;
  for (const auto& sample : data.validation.samples) {
    most_choices = std::max(most_choices, data.task().weight(sample));
  }
  const int64_t limit = (int64_t{1} << 22) / std::ssize(data.task().labels()) / most_choices;
  std::vector<at::Tensor> logits, classes;
  int64_t hits = 0;
  int64_t misses = 0;
  read_batches(model, data.validation,
               data.validation.pass(batch_size, std::max<int64_t>(500, limit)),
               [&](const Rows&, const Reading& reading) {
                 logits.push_back(reading.logits);
                 classes.push_back(reading.classes);
                 hits += (reading.logits.argmax(1) == reading.classes).sum().item<int64_t>();
                 misses += (reading.logits.argmax(1) != reading.classes).sum().item<int64_t>();
                 return true;
               });
  if (const int64_t evidence = std::min(hits, misses); evidence >= 2) {
    // A fit to a handful of mistakes can be off by any factor, so it counts only in part.
    constexpr double enough = 20;
    return std::pow(thaw::fit_temperature(at::cat(logits), at::cat(classes)),
                    std::min(static_cast<double>(evidence) / enough, 1.0));
  }
  say("not calibrating: that needs two right and two wrong answers on the validation examples");
  return 1;
}

void ReliabilityTally::add(const Reading& reading) {
  if (!reading.logits.defined() || reading.logits.size(0) == 0) return;
  const auto probabilities = thaw::softmax(reading.logits, {.temperature = temperature_});
  for (const auto& bin : thaw::reliability_bins(probabilities, reading.classes)) {
    if (bin.count == 0) continue;
    auto& sum = sums_[bin.lower];
    sum.confidence += bin.confidence * static_cast<double>(bin.count);
    sum.accuracy += bin.accuracy * static_cast<double>(bin.count);
    sum.count += bin.count;
  }
}

Reliability ReliabilityTally::result() const {
  Reliability result;
  double choices = 0;
  for (const auto& [_, sum] : sums_) {
    const auto count = static_cast<double>(sum.count);
    result.bins.push_back({sum.confidence / count, sum.accuracy / count, sum.count});
    result.ece += std::abs(sum.accuracy - sum.confidence);
    choices += count;
  }
  result.ece /= std::max(choices, 1.0);
  return result;
}

}  // namespace finetune
