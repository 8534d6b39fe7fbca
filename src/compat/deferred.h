// A tensor whose values are computed when an operator first reads them.
//
// It has a shape and no memory, and a dispatch key that sends every operator here first. A raw
// pointer to its data, which passes no operator, is an error.
#pragma once

#include <functional>

#include <ATen/core/Tensor.h>

#include <thaw/core/api.h>

namespace thaw::detail {

/// Gives a fresh tensor of the deferred one's shape and strides, which may be on the autograd
/// graph.
using DeferredValue = std::function<at::Tensor()>;

THAW_API at::Tensor deferred_tensor(at::IntArrayRef sizes, at::IntArrayRef strides,
                                    const at::TensorOptions& options, DeferredValue value);

/// Whether it was made here and nothing has read it yet.
THAW_API bool is_deferred(const at::Tensor& tensor);

/// Both do nothing unless it is_deferred.
THAW_API void fill_deferred(const at::Tensor& tensor);
THAW_API void fill_deferred(const at::Tensor& tensor, const at::Tensor& values);

/// Gives a tensor that was made here another value to compute, and drops any that it has.
THAW_API void defer_again(const at::Tensor& tensor, DeferredValue value);

}  // namespace thaw::detail
