// libtorch's fused attention over rows of several lengths, which only its nested tensors offer.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <ATen/core/Tensor.h>

namespace thaw::detail {

struct PackedAttention {
  /// Contiguous [tokens, heads, width], of one dtype, as is the result.
  at::Tensor query, key, value;
  /// Of each row, none of which is empty.
  std::vector<int64_t> lengths;
  double dropout = 0;
  bool causal = false;
  std::optional<double> scale;
};

/// Undefined if the device has no such kernel for these operands, or the user has turned it off.
at::Tensor fused_packed_attention(const PackedAttention& problem);

}  // namespace thaw::detail
