// The cross-entropy of a linear layer and its gradients, a chunk of rows at a time.
#pragma once

#include <cstdint>

#include <ATen/core/Tensor.h>

#include <thaw/core/api.h>

#include "softmax/objective.h"

namespace thaw::detail {

/// One thing for each operand that can have a gradient.
template <class T>
struct PerOperand {
  T x{};
  T weight{};
  T temperature{};
  T bias{};
};

struct LinearLayer {
  at::Tensor x;          ///< [rows, in]
  at::Tensor weight;     ///< [classes, in]
  at::Tensor bias;       ///< [classes], or undefined
  at::ScalarType dtype;  ///< of the products, which under autocast is not that of the operands
};

struct ChunkedLoss {
  at::Tensor losses;                 ///< [rows]
  PerOperand<at::Tensor> gradients;  ///< those that were wanted; never of half precision
};

/// `d_losses` [rows] is needed only if a gradient is wanted. Records nothing for autograd.
ChunkedLoss chunked_loss(const LinearLayer& layer, const Objective& objective,
                         const at::Tensor& d_losses, PerOperand<bool> wanted);

/// The memory for one chunk's logits, on this thread. Tests lower it to get many chunks.
THAW_API int64_t& chunk_bytes();

}  // namespace thaw::detail
