// Getting at the gradient of a tensor as it is now, whatever is done to it later.
#pragma once

#include <functional>

#include <ATen/core/Tensor.h>

#include <thaw/core/api.h>

namespace thaw::detail {

/// Returns the gradient to pass on. `is_exact` is false where the gradient also holds that of
/// other tensors in the same memory, for the reason in `inexact_gradient`.
using GradientEdit = std::function<at::Tensor(const at::Tensor& gradient, bool is_exact)>;

inline constexpr std::string_view inexact_gradient =
    "is a view that was changed in place while the tensor that it views had another user, so their "
    "gradients cannot be told apart. Use the form of the operation that returns a new tensor.";

/// Edits of one tensor run in the order added, and those of a view in the opposite order.
THAW_API void watch_gradient(const at::Tensor& tensor, GradientEdit edit);

}  // namespace thaw::detail
