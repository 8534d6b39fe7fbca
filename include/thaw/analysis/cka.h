// Linear centred kernel alignment (Kornblith et al., 2019): how alike two representations of the
// same examples are. It is 1 when one is a rotation, uniform scaling or shift of the other.
//
//     CKA(X, Y) = |X^T Y|^2 / (|X^T X| |Y^T Y|)      centred columns, Frobenius norms
//
// LinearCka keeps those three products in float64 on the device of its first batch, never the
// examples. A copy is independent. Not thread-safe.
#pragma once

#include <cstdint>

#include <ATen/core/Tensor.h>

#include <thaw/analysis/moments.h>
#include <thaw/core/api.h>

namespace thaw {

class THAW_API LinearCka {
 public:
  /// Both are [..., features], for the same examples in the same order. Their widths may differ.
  void add(const at::Tensor& x, const at::Tensor& y);

  int64_t count() const { return x_.count(); }

  /// The CKA of all examples so far, however they were batched. NaN if x or y never varied.
  double value() const;

 private:
  detail::RunningMean x_;
  detail::RunningMean y_;
  at::Tensor xx_;
  at::Tensor xy_;
  at::Tensor yy_;
};

/// For examples that are all at hand.
THAW_API double linear_cka(const at::Tensor& x, const at::Tensor& y);

}  // namespace thaw
