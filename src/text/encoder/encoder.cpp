#include <utility>

#include <thaw/core/tree.h>
#include <thaw/text/encoder.h>

#include "text/encoder/architectures.h"
#include "text/encoder/config.h"
#include "text/encoder/input.h"
#include "text/encoder/parts.h"

namespace thaw::text {
namespace {

std::shared_ptr<detail::EncoderParts> checked_parts(const EncoderConfig& config) {
  detail::check_config("text::Encoder", "the config", config);
  return std::make_shared<detail::EncoderParts>(config);
}

}  // namespace

int64_t EncoderConfig::max_length() const {
  return max_position_embeddings - detail::architecture_of(*this).first_position(*this);
}

EncoderImpl::EncoderImpl(const EncoderConfig& config) : EncoderImpl(checked_parts(config)) {
  detail::initialize_like_bert(*this, config.initializer_range);
  Module::to(current_device());
}

EncoderImpl::EncoderImpl(std::shared_ptr<detail::EncoderParts> parts) : parts_(std::move(parts)) {
  register_module("embeddings", parts_->embeddings);
  register_module("encoder", parts_->stack);
  if (parts_->pooler) register_module("pooler", parts_->pooler);
}

EncoderOutput EncoderImpl::forward(const EncoderInput& input) {
  const auto [words, types, positions, mask, host_mask] =
      detail::complete_input(input, parts_->config, parts_->embeddings->word_table->weight);
  const auto output = std::make_shared<EncoderOutput>();
  const detail::Pass pass{mask,
                          input.output_hidden_states,
                          input.output_attentions,
                          input.output_hidden_states || input.output_attentions ? output : nullptr,
                          {host_mask, mask}};

  const at::Tensor embedded =
      parts_->embeddings->forward(words, types, positions, pass.mask_only());
  if (input.output_hidden_states) output->hidden_states.push_back(embedded);
  output->last_hidden_state = parts_->stack->forward(embedded, pass);
  if (parts_->pooler) {
    output->pooler_output = parts_->pooler->forward(output->last_hidden_state, pass.mask_only());
  }
  return std::move(*output);
}

EncoderConfig EncoderImpl::config() const {
  EncoderConfig config = parts_->config;
  config.vocab_size = word_embeddings()->weight.size(0);
  return config;
}

torch::nn::Embedding EncoderImpl::word_embeddings() const {
  return std::shared_ptr<torch::nn::EmbeddingImpl>(parts_->embeddings->word_table.ptr());
}

std::shared_ptr<torch::nn::Module> EncoderImpl::clone(
    const std::optional<at::Device>& device) const {
  Encoder copy(std::make_shared<detail::EncoderParts>(config()));
  detail::finish_clone(*this, *copy, device);
  copy->parts_->sentence_files = parts_->sentence_files;
  return copy.ptr();
}

// How a Cloneable parent fills the encoder that its reset() has made.
void EncoderImpl::clone_(Module& original, const std::optional<at::Device>& device) {
  detail::finish_clone(original, *this, device);
  parts_->sentence_files = dynamic_cast<EncoderImpl&>(original).parts_->sentence_files;
}

void EncoderImpl::ensure_pooler() {
  if (parts_->pooler) return;
  detail::encoder::Pooler pooler(parts_->config);
  detail::initialize_like_bert(*pooler, parts_->config.initializer_range);
  pooler->to(device_of(*this), dtype_of(*this));
  pooler->train(is_training());
  parts_->pooler = register_module("pooler", pooler);
  parts_->config.add_pooling_layer = true;
}

}  // namespace thaw::text
