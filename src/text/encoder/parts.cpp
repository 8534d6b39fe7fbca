#include "text/encoder/parts.h"

#include <string>

#include <ATen/ATen.h>

#include <thaw/core/tree.h>
#include <thaw/ops/elementwise.h>

#include "compat/host.h"

namespace thaw::detail::encoder {

EmbeddingsImpl::EmbeddingsImpl(const text::EncoderConfig& config)
    : word_table(register_module(
          "word_embeddings",
          Embedding("input_ids", config.vocab_size, config.hidden_size, config.pad_token_id))),
      position_table(register_module(
          "position_embeddings",
          Embedding("position_ids", config.max_position_embeddings, config.hidden_size,
                    architecture_of(config).padding_position(config)))),
      type_table(architecture_of(config).has_token_types
                     ? register_module(
                           "token_type_embeddings",
                           Embedding("token_type_ids", config.type_vocab_size, config.hidden_size))
                     : nullptr),
      norm(register_module("LayerNorm", LayerNorm(config))),
      dropout(register_module("dropout", Dropout(config.hidden_dropout_prob))) {}

at::Tensor EmbeddingsImpl::packed(const PassPacking& packing, const at::Tensor& words,
                                  const at::Tensor& types, const at::Tensor& positions) {
  at::Tensor sum = words.is_floating_point() ? words : run_packed(word_table, packing, words);
  if (type_table) sum = sum + run_packed(type_table, packing, types);
  sum = sum + run_packed(position_table, packing, positions);
  return run_packed(dropout, packing, run_packed(norm, packing, sum));
}

LayersImpl::LayersImpl(const text::EncoderConfig& config) {
  for (int64_t index = 0; index < config.num_hidden_layers; ++index) {
    layers.emplace_back(register_module(std::to_string(index), Layer(config)));
  }
}

at::Tensor LayersImpl::forward(const at::Tensor& x, const Pass& pass) {
  const PassPacking packing(pass);
  const auto output = pass.output_hidden_states ? pass.output.lock() : nullptr;
  const Pass for_layer = pass.output_attentions ? pass : pass.mask_only();
  // The tokens change form only between a layer that is watched and one that is not.
  at::Tensor hidden = x;
  bool padded = true;
  for (Layer& layer : layers) {
    const bool watched = pass.output_hidden_states || is_hooked(*layer);
    if (watched != padded) hidden = watched ? packing.unpack(hidden) : packing.pack(hidden);
    padded = watched;
    hidden = padded ? layer->forward(hidden, for_layer) : layer->packed(packing, hidden);
    if (output) output->hidden_states.push_back(hidden);
  }
  return padded ? hidden : packing.unpack(hidden);
}

PoolerImpl::PoolerImpl(const text::EncoderConfig& config)
    : dense(register_module("dense", Linear(config.hidden_size, config.hidden_size))),
      activation(architecture_of(config).pooler_activation) {}

at::Tensor PoolerImpl::forward(const at::Tensor& x, const Pass& pass) {
  const at::Tensor mask = fetch_to_host(pass.mask);
  const ops::Packing firsts(mask.logical_and(mask.cumsum(1) == 1), x.device());
  const PassPacking rows({.mask = to_device(mask.any(1), x.device())});
  const at::Tensor first = ops::dropout(firsts.pack(x), is_training() ? input_dropout : 0);
  const at::Tensor y = run_packed(dense, rows, first);
  return rows.unpack(activation == Architecture::Activation::tanh ? y.tanh() : y.relu());
}

}  // namespace thaw::detail::encoder

namespace thaw::detail {

EncoderParts::EncoderParts(const text::EncoderConfig& config)
    : config(config), embeddings(config), stack(config) {
  if (config.add_pooling_layer) pooler = encoder::Pooler(config);
}

void initialize_like_bert(torch::nn::Module& module, double deviation) {
  const at::NoGradGuard no_grad;
  for (const auto& entry : named_modules(module)) {
    if (auto* linear = entry.module.eager()->as<torch::nn::Linear>()) {
      linear->weight.normal_(0, deviation);
      linear->bias.zero_();
    } else if (auto* table = entry.module.eager()->as<torch::nn::Embedding>()) {
      table->weight.normal_(0, deviation);
      if (const auto padding = table->options.padding_idx()) table->weight[*padding].zero_();
    }
  }
}

void finish_clone(const torch::nn::Module& original, torch::nn::Module& copy,
                  const std::optional<at::Device>& device) {
  for (const auto list : {thaw::named_parameters, thaw::named_buffers}) {
    const StateDict sources = list(original, true);
    for (const auto& [name, tensor] : list(copy, true)) {
      const at::Tensor& source = sources.at(name);
      tensor.set_data(source.detach().to(device.value_or(source.device()), source.scalar_type(),
                                         /*non_blocking=*/false, /*copy=*/true));
      tensor.set_requires_grad(source.requires_grad());
    }
  }
  for (const auto& [name, module] : thaw::named_modules(copy)) {
    module.train(get_submodule(original, name).is_training());
  }
}

}  // namespace thaw::detail
