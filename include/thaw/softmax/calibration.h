// Making a classifier's confidence match its accuracy, and measuring how well it does.
//
// Logits and probabilities are [..., classes] and labels are [...], on any device. Rows labelled
// -100 are left out. The arithmetic is float64 on the CPU and records no gradients.
#pragma once

#include <cstdint>
#include <vector>

#include <ATen/core/Tensor.h>

#include <thaw/core/api.h>

namespace thaw {

struct FitTemperatureOptions {
  double min = 0.05;
  /// Also the answer if the logits are no better than a guess.
  double max = 20.0;
};

/// The temperature that minimises the cross-entropy of held-out logits. It changes no prediction.
/// If every row is right there is no such minimum, and it is 1. Probabilities are refused.
THAW_API double fit_temperature(const at::Tensor& logits, const at::Tensor& labels,
                                const FitTemperatureOptions& options = {});

/// The rows whose highest probability is above `lower` and at most `upper`.
struct ReliabilityBin {
  double lower = 0;
  double upper = 0;
  int64_t count = 0;
  double confidence = 0;  ///< the mean of those probabilities, or 0 in an empty bin
  double accuracy = 0;    ///< the share of those rows that are right, or 0 in an empty bin
};

/// `bins` of equal width from 0 to 1, empty ones included: the data of a reliability diagram.
THAW_API std::vector<ReliabilityBin> reliability_bins(const at::Tensor& probabilities,
                                                      const at::Tensor& labels, int64_t bins = 15);

/// The mean of |accuracy - confidence| over those bins, weighted by their counts.
THAW_API double expected_calibration_error(const at::Tensor& probabilities,
                                           const at::Tensor& labels, int64_t bins = 15);

}  // namespace thaw
