#include "text/encoder/layer.h"

#include <thaw/random/state.h>

#include "ops/backend.h"
#include "text/encoder/architectures.h"

namespace thaw::detail::encoder {

SelfAttentionImpl::SelfAttentionImpl(const text::EncoderConfig& config)
    : heads(config.num_attention_heads),
      query(register_module("query", Linear(config.hidden_size, config.hidden_size))),
      key(register_module("key", Linear(config.hidden_size, config.hidden_size))),
      value(register_module("value", Linear(config.hidden_size, config.hidden_size))),
      dropout(register_module("dropout", Dropout(config.attention_probs_dropout_prob))) {}

at::Tensor SelfAttentionImpl::packed(const PassPacking& packing, const at::Tensor& x) {
  const Projections projections{run_packed(query, packing, x), run_packed(key, packing, x),
                                run_packed(value, packing, x), heads};
  const auto attend = [&] {
    return ops::attention(packing, projections.query, projections.key, projections.value,
                          {.heads = heads, .dropout = dropout->probability()});
  };
  const Pass& pass = packing.pass();
  const Interest interest =
      is_hooked(*dropout) ? dropout->thaw_hook_site().interest() : Interest::none;
  if (!pass.output_attentions && interest <= Interest::incidental) {
    return attend();
  }
  // Looking changes no bit: the values are those of the fused kernel, with the same dropout.
  at::Tensor fused;
  if (interest != Interest::edits && takes_kernels(projections.query)) {
    const at::NoGradGuard no_grad;
    const auto before =
        dropout->probability() > 0 ? std::optional(RngState::capture()) : std::nullopt;
    fused = attend();
    if (before) before->restore();
  }
  at::Tensor open = attend_step_by_step(
      packing, projections, [&](const at::Tensor& all, const at::Tensor& pairs) {
        const bool idle = dropout->probability() == 0 && interest == Interest::none;
        at::Tensor kept = idle ? all : dropout->forward(all, Pass{.mask = pairs});
        if (const auto output = pass.output.lock(); output && pass.output_attentions) {
          output->attentions.push_back(kept);
        }
        return kept;
      });
  if (!fused.defined()) return open;
  const at::Tensor differentiable = open.to(fused.scalar_type());
  return fused - (differentiable.detach() - differentiable);
}

OutputImpl::OutputImpl(const text::EncoderConfig& config, int64_t in, double dropout_probability)
    : dense(register_module("dense", Linear(in, config.hidden_size))),
      norm(register_module("LayerNorm", LayerNorm(config))),
      dropout(register_module("dropout", Dropout(dropout_probability))) {}

at::Tensor OutputImpl::packed(const PassPacking& packing, const at::Tensor& x,
                              const at::Tensor& residual) {
  const at::Tensor update = run_packed(dropout, packing, run_packed(dense, packing, x));
  return run_packed(norm, packing, update + residual);
}

AttentionImpl::AttentionImpl(const text::EncoderConfig& config)
    : self(register_module("self", SelfAttention(config))),
      output(register_module("output", Output(config, config.hidden_size,
                                              architecture_of(config).drops_attention_output
                                                  ? config.hidden_dropout_prob
                                                  : 0))) {}

at::Tensor AttentionImpl::packed(const PassPacking& packing, const at::Tensor& x) {
  return run_packed(output, packing, run_packed(self, packing, x), x);
}

IntermediateImpl::IntermediateImpl(const text::EncoderConfig& config)
    : dense(register_module("dense", Linear(config.hidden_size, config.intermediate_size))) {
  if (config.hidden_act != "relu") {
    gelu_form = config.hidden_act == "gelu" ? ops::GeluForm::erf : ops::GeluForm::tanh;
  }
}

at::Tensor IntermediateImpl::packed(const PassPacking& packing, const at::Tensor& x) {
  const at::Tensor y = run_packed(dense, packing, x);
  return gelu_form ? ops::gelu(y, *gelu_form) : y.relu();
}

LayerImpl::LayerImpl(const text::EncoderConfig& config)
    : attention(register_module("attention", Attention(config))),
      intermediate(register_module("intermediate", Intermediate(config))),
      output(register_module(
          "output", Output(config, config.intermediate_size, config.hidden_dropout_prob))) {}

at::Tensor LayerImpl::packed(const PassPacking& packing, const at::Tensor& x) {
  const at::Tensor attended = run_packed(attention, packing, x);
  return run_packed(output, packing, run_packed(intermediate, packing, attended), attended);
}

}  // namespace thaw::detail::encoder
