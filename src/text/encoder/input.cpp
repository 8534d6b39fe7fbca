#include "text/encoder/input.h"

#include <string_view>

#include <ATen/ATen.h>

#include "core/messages.h"
#include "text/encoder/architectures.h"

namespace thaw::detail {
namespace {

template <class... Parts>
[[noreturn]] void refuse_input(const Parts&... parts) {
  fail("text::Encoder", parts...);
}

at::Tensor as_ids(std::string_view name, const at::Tensor& ids, at::Device device) {
  if (!c10::isIntegralType(ids.scalar_type(), /*includeBool=*/false)) {
    refuse_input(name, " must be integers, not ", ids.scalar_type());
  }
  return ids.to(device, at::kLong);
}

at::Tensor checked_words(const text::EncoderInput& input, const at::Tensor& table) {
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
  return vectors.to(table.device(), table.scalar_type());
}

/// On the CPU.
at::Tensor checked_mask(at::Tensor mask, at::IntArrayRef shape) {
  if (!mask.defined()) return at::ones(shape, at::kBool);
  if (mask.sizes() != shape) {
    refuse_input("attention_mask must be ", shape, " like the input, not ", mask.sizes());
  }
  mask = mask.cpu();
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

at::Tensor default_positions(const text::EncoderConfig& config, const at::Tensor& words,
                             const at::Tensor& mask) {
  const int64_t length = mask.size(1);
  at::Tensor counts = at::arange(length, mask.options().dtype(at::kLong)).expand_as(mask);
  if (architecture_of(config).positions == Architecture::Positions::after_padding_id) {
    const at::Tensor real =
        words.is_floating_point() ? at::ones_like(mask) : words != config.pad_token_id;
    counts = real.cumsum(1) * real + config.pad_token_id;
  }
  if (length > config.max_length() &&
      ((counts >= config.max_position_embeddings) & mask).any().item<bool>()) {
    refuse_input("the input is ", length, " tokens long, but the model takes at most ",
                 config.max_length(), ". Truncate it when tokenizing.");
  }
  return counts;
}

}  // namespace

CompleteInput complete_input(const text::EncoderInput& input, const text::EncoderConfig& config,
                             const at::Tensor& word_table) {
  const at::Tensor words = checked_words(input, word_table);
  const at::Tensor host_mask = checked_mask(input.attention_mask, words.sizes().slice(0, 2));
  const at::Tensor mask = host_mask.to(words.device());
  return {.words = words,
          .types = input.token_type_ids.defined()
                       ? ids_like_mask("token_type_ids", input.token_type_ids, mask)
                       : at::zeros_like(mask, at::kLong),
          .positions = input.position_ids.defined()
                           ? ids_like_mask("position_ids", input.position_ids, mask)
                           : default_positions(config, words, mask),
          .mask = mask,
          .host_mask = host_mask};
}

}  // namespace thaw::detail
