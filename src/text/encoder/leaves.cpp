#include "text/encoder/leaves.h"

#include <optional>
#include <utility>

#include <ATen/ATen.h>
#include <ATen/core/Tensor.h>

#include <thaw/ops/elementwise.h>
#include <thaw/ops/linear.h>

#include "compat/host.h"
#include "core/messages.h"

namespace thaw::detail::encoder {

// The stock constructor fills its weights at random, which takes longer than loading them.
LinearImpl::LinearImpl(int64_t in, int64_t out) : torch::nn::LinearImpl(1, 1) {
  options.in_features(in).out_features(out);
  weight.set_data(at::empty({out, in}));
  bias.set_data(at::empty({out}));
}

at::Tensor LinearImpl::packed(const PassPacking& /*packing*/, const at::Tensor& x) {
  // A layer that trains is never cached, so it does not pay for exact rows.
  const ops::ExactRowsScope rows(!is_training() && ops::ExactRowsScope::is_active());
  return ops::linear(x, weight, bias);
}

LayerNormImpl::LayerNormImpl(const text::EncoderConfig& config)
    : torch::nn::LayerNormImpl(
          torch::nn::LayerNormOptions({config.hidden_size}).eps(config.layer_norm_eps)) {}

at::Tensor LayerNormImpl::packed(const PassPacking& /*packing*/, const at::Tensor& x) {
  return torch::nn::LayerNormImpl::forward(x);
}

at::Tensor DropoutImpl::packed(const PassPacking& /*packing*/, const at::Tensor& x) {
  return ops::dropout(x, probability());
}

EmbeddingImpl::EmbeddingImpl(std::string ids_name, int64_t rows, int64_t width,
                             std::optional<int64_t> padding_index)
    : torch::nn::EmbeddingImpl(torch::nn::EmbeddingOptions(rows, width)
                                   .padding_idx(padding_index)
                                   ._weight(at::empty({rows, width}))),
      ids_name_(std::move(ids_name)) {}

at::Tensor EmbeddingImpl::packed(const PassPacking& /*packing*/, const at::Tensor& ids) {
  // A device's own look-up asserts the same of ids that only it knows.
  if (const at::Tensor known = known_on_host(ids); known.defined()) {
    const at::Tensor outside = (known < 0) | (known >= weight.size(0));
    if (outside.any().item<bool>()) {
      fail("text::Encoder", ids_name_, " holds ", known.masked_select(outside)[0].item<int64_t>(),
           ", but the model takes 0 to ", weight.size(0) - 1);
    }
  }
  const bool plain = !options.sparse() && !options.max_norm() && !options.scale_grad_by_freq();
  if (plain && is_training() && takes_look_up(weight)) {
    return look_up(weight, ids, options.padding_idx(), memory_);
  }
  memory_->release();
  return torch::nn::EmbeddingImpl::forward(ids);
}

}  // namespace thaw::detail::encoder
