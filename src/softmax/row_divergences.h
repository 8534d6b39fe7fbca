// The distillation loss of each row of two matrices of logits, and its gradients:
// T^2 times the divergence of kernels/divergence.h. Not for grad mode.
#pragma once

#include <ATen/core/Tensor.h>

#include "softmax/row_losses.h"

namespace thaw::detail {

/// The matrices are contiguous and alike, of float32 or float64, and may be overwritten. `d_losses`
/// [rows] asks for the gradient of the student's logits.
RowLosses row_divergences(const at::Tensor& student, const at::Tensor& teacher,
                          const CheckedTemperature& temperature, const at::Tensor& d_losses,
                          bool wants_temperature);

}  // namespace thaw::detail
