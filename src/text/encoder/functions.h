// The encoder's differentiable operations on packed tokens. On the CPU, up to float32, they run
// thaw's kernels; on other devices and in float64 they are ATen's.
#pragma once

#include <cstdint>
#include <functional>

#include <ATen/core/Tensor.h>

#include "core/fusion.h"
#include "kernels/dropout.h"
#include "kernels/gelu.h"
#include "text/encoder/packing.h"

namespace thaw::detail {

inline bool takes_kernels(const at::Tensor& tensor) {
  return tensor.is_cpu() && tensor.scalar_type() != at::kDouble && can_fuse({tensor});
}

/// Takes one number from the CPU's default generator, unless `probability` is 0.
kernels::DropoutMask draw_dropout_mask(double probability);
/// For a tensor that takes_kernels.
at::Tensor apply_dropout_mask(const at::Tensor& x, const kernels::DropoutMask& mask);
/// Draws from the default generator of the tensor's device.
at::Tensor dropout(const at::Tensor& x, double probability);

at::Tensor gelu(const at::Tensor& x, kernels::GeluForm form);

/// Each is [tokens, heads · head width], as is the result of attention.
struct Projections {
  at::Tensor query, key, value;
  int64_t heads = 1;
};

/// Self-attention within each row of the batch, without keeping its probabilities.
at::Tensor attend(const Packing& packing, const Projections& projections, double dropout);

/// Is given the probabilities [batch, heads, query, key] and the mask of the real pairs among them,
/// and returns the probabilities to use.
using ProbabilityEdit = std::function<at::Tensor(const at::Tensor&, const at::Tensor& pairs)>;

/// The same, step by step. Dropout on the real pairs, packed, drops the ones that attend() would.
at::Tensor attend_openly(const Packing& packing, const Projections& projections,
                         const ProbabilityEdit& edit);

/// `exact`, with the gradient going to `differentiable`, which is the same but for rounding.
at::Tensor with_gradient_of(const at::Tensor& exact, const at::Tensor& differentiable);

}  // namespace thaw::detail
