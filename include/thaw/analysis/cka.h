// Linear centred kernel alignment (Kornblith et al., 2019): how alike two representations of the
// same examples are. It is 1 when one is a rotation, uniform scaling or shift of the other.
//
//     CKA(X, Y) = HSIC(X, Y) / sqrt(HSIC(X, X) HSIC(Y, Y))
//
// HSIC is the unbiased estimator of Song et al. (2012), so unrelated data gives about 0 however few
// the examples are. With centred columns, and a and b the squared norms of the n rows:
//
//     HSIC(X, Y) = |X^T Y|^2 - n / (n - 2) sum(a b) + sum(a) sum(b) / ((n - 1) (n - 2))
//
// LinearCka keeps three products in float64 on the device of its first batch, never the
// examples. A copy is independent. Not thread-safe.
#pragma once

#include <cstdint>

#include <ATen/core/Tensor.h>

#include <thaw/analysis/moments.h>
#include <thaw/core/api.h>

namespace thaw {

/// How alike two sets of features are, from batches.
class THAW_API LinearCka {
 public:
  /// Both are [..., features], for the same examples in the same order. Their widths may differ.
  void add(const at::Tensor& x, const at::Tensor& y);

  int64_t count() const { return x_.features.count(); }

  /// The CKA of all examples so far, however they were batched. It needs four, and is NaN if x or y
  /// never varied.
  double value() const;

 private:
  /// One representation, with a further feature: each row's squared distance from the first.
  struct Side {
    at::Tensor add(const at::Tensor& rows);
    /// The mix of the features that is a row's squared distance from the mean, up to a constant.
    at::Tensor to_squared_norm() const;

    detail::RunningMean features;
    detail::RunningMean distances;
    at::Tensor first_row;
  };

  Side x_;
  Side y_;
  at::Tensor xx_;
  at::Tensor xy_;
  at::Tensor yy_;
};

/// For examples that are all at hand.
THAW_API double linear_cka(const at::Tensor& x, const at::Tensor& y);

}  // namespace thaw
