// One transformer layer, in the modules of transformers' BertLayer. See pass.h for the two ways
// to call each.
#pragma once

#include <optional>

#include <thaw/ops/elementwise.h>

#include "text/encoder/leaves.h"

namespace thaw::detail::encoder {

struct SelfAttentionImpl : torch::nn::Module {
  explicit SelfAttentionImpl(const text::EncoderConfig& config);
  at::Tensor forward(const at::Tensor& x, const Pass& pass) { return run_padded(*this, pass, x); }
  at::Tensor packed(const PassPacking& packing, const at::Tensor& x);

  int64_t heads;
  Linear query, key, value;
  Dropout dropout;
};
THAW_MODULE(SelfAttention);

/// LayerNorm(dropout(dense(x)) + residual)
struct OutputImpl : torch::nn::Module {
  OutputImpl(const text::EncoderConfig& config, int64_t in, double dropout_probability);
  at::Tensor forward(const at::Tensor& x, const at::Tensor& residual, const Pass& pass) {
    return run_padded(*this, pass, x, residual);
  }
  at::Tensor packed(const PassPacking& packing, const at::Tensor& x, const at::Tensor& residual);

  Linear dense;
  LayerNorm norm;
  Dropout dropout;
};
THAW_MODULE(Output);

struct AttentionImpl : torch::nn::Module {
  explicit AttentionImpl(const text::EncoderConfig& config);
  at::Tensor forward(const at::Tensor& x, const Pass& pass) { return run_padded(*this, pass, x); }
  at::Tensor packed(const PassPacking& packing, const at::Tensor& x);

  SelfAttention self;
  Output output;
};
THAW_MODULE(Attention);

struct IntermediateImpl : torch::nn::Module {
  explicit IntermediateImpl(const text::EncoderConfig& config);
  at::Tensor forward(const at::Tensor& x, const Pass& pass) { return run_padded(*this, pass, x); }
  at::Tensor packed(const PassPacking& packing, const at::Tensor& x);

  std::optional<ops::GeluForm> gelu_form;  // ReLU if there is none.
  Linear dense;
};
THAW_MODULE(Intermediate);

struct LayerImpl : torch::nn::Module {
  explicit LayerImpl(const text::EncoderConfig& config);
  at::Tensor forward(const at::Tensor& x, const Pass& pass) { return run_padded(*this, pass, x); }
  at::Tensor packed(const PassPacking& packing, const at::Tensor& x);

  Attention attention;
  Intermediate intermediate;
  Output output;
};
THAW_MODULE(Layer);

}  // namespace thaw::detail::encoder
