// Attention over packed rows off the CPU, where the kernels are libtorch's.
#include <algorithm>

#include <ATen/ATen.h>

#include "compat/autocast.h"
#include "compat/packed_attention.h"
#include "ops/backend.h"

namespace thaw::detail {
namespace {

/// With the padding on the right, causal attention needs no mask, and any other one row of it.
at::Tensor attend_padded(const PackedAttention& problem) {
  const auto rows = ops::Packing::from_lengths(problem.lengths, {}, problem.query.device());
  const auto padded = [&](const at::Tensor& x) { return rows.unpack(x).transpose(1, 2); };
  std::optional<at::Tensor> keys;
  if (!problem.causal && std::ranges::min(problem.lengths) < rows.shape()[1]) {
    keys = rows.mask().unsqueeze(1).unsqueeze(1);
  }
  return rows.pack(at::scaled_dot_product_attention(padded(problem.query), padded(problem.key),
                                                    padded(problem.value), keys, problem.dropout,
                                                    problem.causal, problem.scale)
                       .transpose(1, 2));
}

}  // namespace

bool takes_device_attention(const at::Tensor& tensor) {
  return !tensor.is_cpu() && tensor.is_floating_point() && tensor.numel() > 0 && can_fuse({tensor});
}

at::Tensor attend_on_device(const ops::Packing& packing, const Projections& projections,
                            double dropout) {
  const auto dtype = autocast_dtype(projections.query.device().type());
  const auto by_head = [&](const at::Tensor& x) {
    const bool casts = dtype && x.scalar_type() != at::kDouble;
    return (casts ? x.to(*dtype) : x).contiguous().unflatten(1, {projections.heads, -1});
  };
  PackedAttention problem{.query = by_head(projections.query),
                          .key = by_head(projections.key),
                          .value = by_head(projections.value),
                          .dropout = dropout,
                          .causal = projections.causal};
  if (projections.scale != 0) problem.scale = projections.scale;
  const auto& starts = packing.row_starts();
  for (size_t row = 1; row < starts.size(); ++row) {
    if (starts[row] > starts[row - 1]) problem.lengths.push_back(starts[row] - starts[row - 1]);
  }
  const at::Tensor fused = fused_packed_attention(problem);
  return (fused.defined() ? fused : attend_padded(problem)).flatten(1);
}

}  // namespace thaw::detail
