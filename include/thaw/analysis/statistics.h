// Statistics of each feature of an activation, gathered batch by batch.
//
// It keeps a few float64 numbers for each feature, on the device of its first batch. A copy is
// independent. Not thread-safe.
#pragma once

#include <cstdint>

#include <ATen/core/Tensor.h>

#include <thaw/analysis/moments.h>
#include <thaw/core/api.h>

namespace thaw {

struct ActivationStatisticsOptions {
  /// The dimension of the features: 1 for a convolution's channels. All others count as examples.
  int64_t dim = -1;
};

/// Each result is a float64 tensor of shape [features], and an error before the first example.
/// A NaN makes its own feature's mean, variance and extremes NaN.
class THAW_API ActivationStatistics {
 public:
  explicit ActivationStatistics(const ActivationStatisticsOptions& options = {})
      : options_(options) {}

  void add(const at::Tensor& activations);

  /// How many values each feature has had.
  int64_t count() const { return mean_.count(); }

  at::Tensor mean() const;
  /// Divided by count(), as NumPy's is.
  at::Tensor variance() const;
  at::Tensor min() const;
  at::Tensor max() const;
  /// The share of values that are exactly zero: 1 for a dead ReLU unit.
  at::Tensor zero_fraction() const;

 private:
  at::Tensor require(const at::Tensor& sum) const;

  ActivationStatisticsOptions options_;
  detail::RunningMean mean_;
  at::Tensor scatter_;
  at::Tensor min_;
  at::Tensor max_;
  at::Tensor zeros_;
};

}  // namespace thaw
