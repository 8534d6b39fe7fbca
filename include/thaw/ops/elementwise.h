// GELU and dropout. See ops/linear.h for what all operations have in common.
#pragma once

#include <ATen/core/Tensor.h>

#include <thaw/core/api.h>

namespace thaw::ops {

enum class GeluForm {
  erf,   ///< x · Φ(x), libtorch's default.
  tanh,  ///< The approximation of GPT-2.
};

THAW_API at::Tensor gelu(const at::Tensor& x, GeluForm form = GeluForm::erf);

/// Sets each element to zero with `probability`, and divides the others by 1 - probability. On the
/// CPU it takes one number from the default generator and keeps no mask for backward, so it drops
/// other elements than libtorch's would.
THAW_API at::Tensor dropout(const at::Tensor& x, double probability, bool training = true);

namespace plain {
THAW_API at::Tensor gelu(const at::Tensor& x, GeluForm form = GeluForm::erf);
THAW_API at::Tensor dropout(const at::Tensor& x, double probability, bool training = true);
}  // namespace plain

}  // namespace thaw::ops
