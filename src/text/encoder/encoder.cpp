#include <string_view>
#include <utility>

#include <ATen/ATen.h>

#include <thaw/core/tree.h>
#include <thaw/text/encoder.h>

#include "compat/host.h"
#include "core/adapter.h"
#include "core/messages.h"
#include "text/encoder/architectures.h"
#include "text/encoder/config.h"
#include "text/encoder/parts.h"

namespace thaw::text {
namespace {

template <class... Parts>
[[noreturn]] void refuse_input(const Parts&... parts) {
  detail::fail("text::Encoder", parts...);
}

at::Tensor as_ids(std::string_view name, const at::Tensor& ids, at::Device device) {
  if (!c10::isIntegralType(ids.scalar_type(), /*includeBool=*/false)) {
    refuse_input(name, " must be integers, not ", ids.scalar_type());
  }
  return detail::to_device_as(ids, device, at::kLong);
}

at::Tensor checked_words(const EncoderInput& input, const at::Tensor& table) {
  const at::Tensor &ids = input.input_ids, &vectors = input.inputs_embeds;
  if (ids.defined() == vectors.defined()) {
    refuse_input("give exactly one of input_ids and inputs_embeds");
  }
  if (ids.defined()) {
    if (ids.dim() != 2) refuse_input("input_ids must be [batch, length], not ", ids.sizes());
    return as_ids("input_ids", ids, table.device());
  }
  if (vectors.dim() != 3 || vectors.size(2) != table.size(1) || !vectors.is_floating_point()) {
    refuse_input("inputs_embeds must be floating point and [batch, length, ", table.size(1),
                 "], not ", vectors.scalar_type(), " ", vectors.sizes());
  }
  return detail::to_device_as(vectors, table.device(), table.scalar_type());
}

/// On the CPU.
at::Tensor checked_mask(at::Tensor mask, at::IntArrayRef shape) {
  if (!mask.defined()) return at::ones(shape, at::kBool);
  if (mask.sizes() != shape) {
    refuse_input("attention_mask must be ", shape, " like the input, not ", mask.sizes());
  }
  mask = detail::fetch_to_host(mask);
  // An additive mask, 0 at the real tokens, would be read the wrong way round.
  if (mask.scalar_type() != at::kBool && ((mask != 0) & (mask != 1)).any().item<bool>()) {
    refuse_input("attention_mask must hold 1 at the real tokens and 0 at the padding");
  }
  return mask.to(at::kBool);
}

at::Tensor ids_like_mask(std::string_view name, const at::Tensor& ids, const at::Tensor& mask) {
  if (ids.sizes() != mask.sizes() && ids.sizes() != at::IntArrayRef{1, mask.size(1)}) {
    refuse_input(name, " must be ", mask.sizes(), " like the input, not ", ids.sizes());
  }
  return as_ids(name, ids, mask.device()).expand_as(mask);
}

/// Counted on the host, unless they depend on ids that only the device knows.
at::Tensor default_positions(const EncoderConfig& config, const at::Tensor& words,
                             const at::Tensor& host_mask) {
  const int64_t length = host_mask.size(1);
  at::Tensor counts = at::arange(length, at::kLong).expand_as(host_mask);
  if (detail::architecture_of(config).positions ==
      detail::Architecture::Positions::after_padding_id) {
    const at::Tensor known = detail::known_on_host(words);
    const at::Tensor real = words.is_floating_point()
                                ? at::ones_like(host_mask)
                                : (known.defined() ? known : words) != config.pad_token_id;
    counts = real.cumsum(1) * real + config.pad_token_id;
  }
  if (length > config.max_length() &&
      ((counts.cpu() >= config.max_position_embeddings) & host_mask).any().item<bool>()) {
    refuse_input("the input is ", length, " tokens long, but the model takes at most ",
                 config.max_length(), ". Truncate it when tokenizing.");
  }
  return to_device(counts, words.device());
}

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

EncoderImpl::EncoderImpl(std::shared_ptr<detail::EncoderParts> parts, bool training)
    : parts_(std::move(parts)) {
  Module::train(training);
  register_module("embeddings", parts_->embeddings);
  register_module("encoder", parts_->stack);
  if (parts_->pooler) register_module("pooler", parts_->pooler);
}

EncoderOutput EncoderImpl::forward(const EncoderInput& input) {
  const at::Tensor words = checked_words(input, parts_->embeddings->word_table->weight);
  const at::Tensor host_mask = checked_mask(input.attention_mask, words.sizes().slice(0, 2));
  const at::Tensor mask = to_device(host_mask, words.device());
  const at::Tensor types = input.token_type_ids.defined()
                               ? ids_like_mask("token_type_ids", input.token_type_ids, mask)
                               : to_device(at::zeros_like(host_mask, at::kLong), mask.device());
  const at::Tensor positions = input.position_ids.defined()
                                   ? ids_like_mask("position_ids", input.position_ids, mask)
                                   : default_positions(parts_->config, words, host_mask);
  const auto output = std::make_shared<EncoderOutput>();
  const detail::Pass pass{mask, input.output_hidden_states, input.output_attentions,
                          input.output_hidden_states || input.output_attentions ? output : nullptr};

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
  detail::refuse_adapted("text::Encoder::clone", *this);
  Encoder copy(std::make_shared<detail::EncoderParts>(config()));
  detail::finish_clone(*this, *copy, device);
  copy->parts_->sentence_files = parts_->sentence_files;
  return copy.ptr();
}

// How a Cloneable parent fills the encoder that its reset() has made.
void EncoderImpl::clone_(Module& original, const std::optional<at::Device>& device) {
  detail::refuse_adapted("text::Encoder::clone", original);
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
