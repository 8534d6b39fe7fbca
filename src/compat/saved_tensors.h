// Catching the tensors that autograd saves for the backward pass.
//
// libtorch asks its engine for hooks each time that it saves a tensor, and only Python's engine has
// any. The first use here installs an engine that differs from the stock one in nothing else.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

#include <thaw/core/api.h>

namespace thaw::detail {

/// Owned by the autograd node that saved the tensor, and gone when the node lets go of it.
struct SavedTensor {
  at::Tensor value;     ///< Off the graph. It may be dropped, and filled in again later.
  int64_t version = 0;  ///< The count of in-place changes that `value` had when it was saved.
  bool has_gradient = false;
};

using SavedTensors = std::vector<std::shared_ptr<SavedTensor>>;

/// Runs `code`, and returns what it saved on this thread, in order, while `is_exempt` was false.
/// The backward pass calls `before_use`, if there is one, before it reads any of them.
THAW_API SavedTensors catch_saved_tensors(c10::function_ref<void()> code,
                                          const std::function<void()>& before_use,
                                          bool (*is_exempt)());

/// Whether this thread is inside catch_saved_tensors.
bool is_catching_saved_tensors();

}  // namespace thaw::detail
