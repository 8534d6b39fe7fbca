#include "exported/packed_batch.h"

#include <algorithm>
#include <cmath>

#include <ATen/ATen.h>

#include "compat/tensor.h"
#include "ops/backend.h"

namespace thaw::detail::exported {

at::Tensor PackedBatch::bias_of(const at::Tensor& attention_mask) {
  for (const Bias& known : biases_) {
    if (known.mask.is_same(attention_mask) && known.version == version_of(attention_mask)) {
      return known.bias;
    }
  }
  if (!pairs_) pairs_.emplace(mask_.unsqueeze(1) & mask_.unsqueeze(2));
  const int64_t heads = attention_mask.dim() > 2 ? attention_mask.size(-3) : 1;
  const at::Tensor all =
      attention_mask.expand({mask_.size(0), heads, mask_.size(1), mask_.size(1)});
  at::Tensor bias = pairs_->pack(all.movedim(1, 3)).t();
  if (bias.is_floating_point()) return bias;
  bias = bias.all().item<bool>() ? at::Tensor() : at::where(bias, 0.0, -INFINITY);
  biases_.push_back({attention_mask, version_of(attention_mask), bias});
  return bias;
}

at::Tensor PackedBatch::attend(const std::vector<c10::IValue>& arguments,
                               std::optional<bool> plain_mask) {
  const at::Tensor &query = arguments[0].toTensor(), &key = arguments[1].toTensor(),
                   &value = arguments[2].toTensor();
  const int64_t heads = query.size(1), tokens = query.size(2), width = query.size(3);
  const double dropout = arguments[4].toDouble();
  const auto scale = arguments[6].toOptional<double>();

  // Beyond that length a head's square leaves the processor's cache. libtorch has a fused kernel,
  // but none with dropout.
  const bool on_cpu = query.is_cpu();
  const int64_t most = !on_cpu ? tokens : dropout > 0 ? 1024 : 256;
  const auto& starts = packing_.row_starts();
  const auto is_too_long = [&](int64_t begin, int64_t end) { return end - begin > most; };
  const auto fits = [&](const at::Tensor& x) {
    return (on_cpu ? takes_kernels(x) : plain_mask && takes_device_attention(x)) && x.numel() > 0 &&
           heads % x.size(1) == 0 &&
           x.sizes() == at::IntArrayRef{1, x.size(1), packing_.tokens(), width};
  };
  const at::Tensor mask = arguments[3].isTensor() ? arguments[3].toTensor() : at::Tensor();
  const int64_t mask_heads = mask.dim() > 2 ? mask.size(-3) : 1;
  if ((mask_heads != 1 && mask_heads != heads) || !fits(query) || !fits(key) || !fits(value) ||
      scale.value_or(1) <= 0 || std::ranges::adjacent_find(starts, is_too_long) != starts.end()) {
    return {};
  }

  const auto by_token = [&](const at::Tensor& x) {
    const at::Tensor all = x.size(1) == heads ? x : x.repeat_interleave(heads / x.size(1), 1);
    return all.transpose(1, 2).reshape({tokens, heads * width});
  };
  Projections projections{.query = by_token(query),
                          .key = by_token(key),
                          .value = by_token(value),
                          .heads = heads,
                          .causal = arguments[5].toBool() || (!on_cpu && plain_mask == true),
                          .scale = scale.value_or(0)};
  if (on_cpu && mask.defined()) projections.bias = bias_of(mask);
  return (on_cpu ? detail::attend : attend_on_device)(packing_, projections, dropout)
      .view({1, tokens, heads, width})
      .transpose(1, 2);
}

}  // namespace thaw::detail::exported
