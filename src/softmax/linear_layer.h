// The operands of a loss that is fused with its linear layer.
#pragma once

#include <ATen/core/Tensor.h>

#include "compat/autocast.h"
#include "compat/tensor.h"
#include "softmax/checks.h"

namespace thaw::detail {

/// One thing for each operand that can have a gradient.
template <class T>
struct PerOperand {
  bool any() const { return x || weight || temperature || bias; }

  T x{};
  T weight{};
  T temperature{};
  T bias{};
};

struct LinearLayer {
  /// `x` is [..., in].
  static LinearLayer of(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) {
    const at::ScalarType own = x.scalar_type();
    return {as_rows(x), weight, bias,
            own == at::kDouble ? own : autocast_dtype(x.device().type()).value_or(own)};
  }

  PerOperand<bool> needed_gradients(const CheckedTemperature& temperature) const {
    return {.x = needs_gradient(x),
            .weight = needs_gradient(weight),
            .temperature = needs_gradient(temperature.learnt),
            .bias = needs_gradient(bias)};
  }

  /// float16 gradients underflow without the loss scale, which only backward knows.
  bool allows_early_gradients() const { return dtype != at::kHalf; }

  at::Tensor x;          ///< [rows, in]
  at::Tensor weight;     ///< [classes, in]
  at::Tensor bias;       ///< [classes], or undefined
  at::ScalarType dtype;  ///< of the products, which under autocast is not that of the operands
};

}  // namespace thaw::detail
