// Making a model's confidence match how often it is right, and measuring how well it does.
#pragma once

#include <map>

#include "data.h"

namespace finetune {

/// The temperature that fits the validation examples. None for a task without classes.
std::optional<double> calibrate(const Model& model, const Data& data, size_t batch_size);

/// It sums up batch by batch, so that memory does not grow with the rows times the labels.
class ReliabilityTally {
 public:
  explicit ReliabilityTally(double temperature) : temperature_(temperature) {}

  void add(const Reading& reading);
  Reliability result() const;

 private:
  double temperature_;
  std::map<double, Reliability::Bin> sums_;  // By the bin's lower end.
};

}  // namespace finetune
