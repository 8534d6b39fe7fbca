// When a fused operation may run, and when it steps aside for libtorch's own.
//
// thaw's autograd functions are opaque, and its kernels read raw memory. So they cannot serve a
// tracer, forward-mode gradients, a function transform, or a tensor whose memory is not its value,
// such as a lazily negated one. Every fused operation asks here.
#pragma once

#include <initializer_list>

#include <ATen/core/Tensor.h>

#include <thaw/core/api.h>

namespace thaw::detail {

/// Whether an autograd function of thaw's may take these operands, which may be undefined.
THAW_API bool can_fuse(std::initializer_list<at::Tensor> operands);

/// A contiguous tensor whose memory is its value. For gradients, which nobody chose: autograd may
/// hand over a zero tensor that has no memory at all.
THAW_API at::Tensor in_plain_memory(const at::Tensor& tensor);

THAW_API bool is_tracing();

}  // namespace thaw::detail
