// A loss of a linear layer's logits and its gradients, a chunk of rows at a time.
#pragma once

#include <cstdint>
#include <optional>

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

#include <thaw/core/api.h>

#include "softmax/linear_layer.h"
#include "softmax/row_losses.h"

namespace thaw::detail {

struct ChunkedLoss {
  at::Tensor losses;                 ///< [rows]
  PerOperand<at::Tensor> gradients;  ///< those that were wanted; never of half precision
};

/// Whether one chunk would hold this many rows.
bool fits_one_chunk(const LinearLayer& layer, int64_t rows);

/// Fills `logits` with those of the rows `x`, which are of the layer's dtype.
void write_logits(const at::Tensor& logits, const at::Tensor& x, const LinearLayer& layer);

/// From the logits of some rows, which it may overwrite, and the indices of those rows.
using LossesOfChunk =
    c10::function_ref<RowLosses(const at::Tensor& logits, const at::Tensor& rows)>;

/// Only the `counted` rows reach a product. No chunk is larger than the first. Not for grad mode.
ChunkedLoss chunked_loss(const LinearLayer& layer, const at::Tensor& counted,
                         PerOperand<bool> wanted, LossesOfChunk losses_of);

/// The gradients of a reduced loss are known up to one number. So forward can compute them for a
/// `d_loss` of 1 while it has the logits, and this is all that backward does. With no other
/// reference left, autograd takes them over as .grad instead of copying them.
PerOperand<at::Tensor> scale_early_gradients(std::optional<PerOperand<at::Tensor>>& early,
                                             const at::Tensor& d_loss);

/// The memory for one chunk's logits, on this thread. Tests lower it to get many chunks.
THAW_API int64_t& chunk_bytes();

}  // namespace thaw::detail
