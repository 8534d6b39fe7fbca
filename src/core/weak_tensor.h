// A reference to a tensor that lets its data go, and keeps its address from being used again.
#pragma once

#include <ATen/core/Tensor.h>

namespace thaw::detail {

/// lock() gives an undefined tensor once it is gone.
using WeakTensor = c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;

}  // namespace thaw::detail
