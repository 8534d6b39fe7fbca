// The cross-entropy of each row of a matrix of logits, and its gradients. kernels/cross_entropy.h
// has the formula. Results are of math_dtype(logits), and in grad mode they are differentiable.
#pragma once

#include <ATen/core/Tensor.h>

#include "softmax/objective.h"

namespace thaw::detail {

struct RowLosses {
  at::Tensor losses;         ///< [rows]
  at::Tensor d_logits;       ///< [rows, classes], if `d_loss` was given
  at::Tensor d_temperature;  ///< a scalar with temperature_options, if it was asked for
};

struct RowGradients {
  /// The gradient of what `Objective::reduce` returns. Without it only the losses are computed.
  at::Tensor d_loss;
  bool temperature = false;
  bool may_overwrite_logits = false;
};

RowLosses row_losses(const at::Tensor& logits, const Objective& objective,
                     const RowGradients& wanted = {});

}  // namespace thaw::detail
