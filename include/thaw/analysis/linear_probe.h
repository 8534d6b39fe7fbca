// Ridge regression in closed form, from batches: how much a linear map can read out of features.
//
// A probe keeps float64 sums of size features x (features + outputs) on the device of its first
// batch, never the examples. A copy is independent. Not thread-safe.
#pragma once

#include <cstdint>

#include <ATen/core/Tensor.h>

#include <thaw/analysis/moments.h>
#include <thaw/core/api.h>

namespace thaw {

struct LinearProbeOptions {
  /// The penalty on the squared weights, added to the summed squared error as in scikit-learn's
  /// Ridge. The bias is not penalised.
  double alpha = 1.0;
  /// Scales each feature to unit variance first, so that one alpha suits layers of any scale.
  bool standardize = true;
};

/// scores = features * weight^T + bias, on the features as they were given.
struct THAW_API LinearReadout {
  at::Tensor weight;  ///< [outputs, features], float64
  at::Tensor bias;    ///< [outputs], float64

  /// [..., features] to [..., outputs], in float64 on the device of `features`.
  at::Tensor scores(const at::Tensor& features) const;
  /// The class with the highest score: [..., features] to [...].
  at::Tensor classify(const at::Tensor& features) const;
};

/// Learns a linear classifier of features, from batches.
class THAW_API LinearProbe {
 public:
  /// `features` is [..., features]. Integer `targets` of shape [...] are class numbers from 0, and
  /// are regressed one-hot. Floating-point ones, [...] or [..., outputs], are regressed as they
  /// are.
  void add(const at::Tensor& features, const at::Tensor& targets);

  int64_t count() const { return features_.count(); }

  /// Solves for the examples so far. Other options can be tried without reading them again.
  LinearReadout fit(const LinearProbeOptions& options = {}) const;

 private:
  detail::RunningMean features_;
  detail::RunningMean targets_;
  at::Tensor feature_scatter_;
  at::Tensor cross_scatter_;
  bool classifies_ = false;
};

}  // namespace thaw
