// What a classifier makes of a data set, summed up batch by batch, so that memory does not grow
// with the rows times the labels.
#pragma once

#include <functional>
#include <map>

#include <thaw/softmax/calibration.h>
#include <thaw/text/classifier.h>

#include "data.h"
#include "report/results.h"

namespace finetune {

/// Is given the logits and the labels of a batch, on the CPU. Returns whether to go on.
using BatchVisitor = std::function<bool(const at::Tensor& logits, const at::Tensor& labels)>;

/// Leaves the model in eval mode.
void predict(thaw::text::SequenceClassifier& model, const Dataset& examples,
             const std::vector<std::vector<size_t>>& batches, const BatchVisitor& visit);

class ReliabilityTally {
 public:
  explicit ReliabilityTally(double temperature) : temperature_(temperature) {}

  void add(const at::Tensor& logits, const at::Tensor& labels);
  Reliability result() const;

 private:
  double temperature_;
  std::map<double, Reliability::Bin> sums_;  // By the bin's lower end.
};

class ConfusionTally {
 public:
  void add(const at::Tensor& logits, const at::Tensor& labels);
  double accuracy() const;
  std::vector<LabelScore> scores(const std::vector<std::string>& names) const;

 private:
  std::map<std::pair<size_t, size_t>, int64_t> counts_;  // By label and answer.
};

}  // namespace finetune
