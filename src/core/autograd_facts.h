// What autograd knows of a tensor, which may be undefined.
#pragma once

#include <cstdint>

#include <ATen/core/Tensor.h>
#include <ATen/core/grad_mode.h>

namespace thaw::detail {

/// Whether what is computed from it now will send it a gradient.
inline bool needs_gradient(const at::Tensor& tensor) {
  return at::GradMode::is_enabled() && tensor.defined() && tensor.requires_grad();
}

/// Its count of changes in place. A tensor that was made in inference mode has none.
inline int64_t version_of(const at::Tensor& tensor) {
  return tensor.defined() && !tensor.is_inference() ? tensor._version() : 0;
}

}  // namespace thaw::detail
