// Multi-head self-attention over packed rows. See ops/linear.h for what all operations have in
// common.
#pragma once

#include <cstdint>

#include <ATen/core/Tensor.h>

#include <thaw/core/api.h>
#include <thaw/ops/packing.h>

namespace thaw::ops {

struct AttentionOptions {
  /// Must divide the width. Head h has the columns from h · width / heads on.
  int64_t heads = 1;
  /// On the probabilities, as by ops::dropout. Give 0 in eval mode.
  double dropout = 0;
  /// Whether a token sees only itself and those before it.
  bool causal = false;
};

/// softmax(query · keyᵀ / √(width / heads)) · value, for each head and within each row of the
/// batch. All three and the result are [tokens, width]. No probability is kept for backward.
THAW_API at::Tensor attention(const Packing& packing, const at::Tensor& query,
                              const at::Tensor& key, const at::Tensor& value,
                              const AttentionOptions& options = {});

namespace plain {
THAW_API at::Tensor attention(const Packing& packing, const at::Tensor& query,
                              const at::Tensor& key, const at::Tensor& value,
                              const AttentionOptions& options = {});
}

}  // namespace thaw::ops
