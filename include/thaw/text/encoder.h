// The encoder of BERT, DistilBERT, RoBERTa and XLM-RoBERTa. For all of them its modules and
// parameters have the names of transformers' BERT.
//
// It computes real tokens only. Callers, hooks and probes still see [batch, length, width] at every
// module, with zeros at the padding. Several threads may run one encoder at once.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include <torch/nn/module.h>
#include <torch/nn/modules/embedding.h>

#include <thaw/core/api.h>
#include <thaw/core/device.h>
#include <thaw/core/python_names.h>
#include <thaw/hooks/hookable.h>

namespace thaw::detail {
struct EncoderParts;
}

namespace thaw::text {

/// The fields of config.json, by BERT's keys. The defaults are those of bert-base-uncased.
struct EncoderConfig {
  /// "bert", "distilbert", "roberta" or "xlm-roberta".
  std::string model_type = "bert";
  /// Rows of the word-embedding table.
  int64_t vocab_size = 30522;
  /// The width of a token.
  int64_t hidden_size = 768;
  /// Transformer layers.
  int64_t num_hidden_layers = 12;
  /// Must divide hidden_size.
  int64_t num_attention_heads = 12;
  /// The width inside each layer's feed-forward part.
  int64_t intermediate_size = 3072;
  /// "gelu", "relu", or GELU's tanh form as "gelu_new" or "gelu_pytorch_tanh".
  std::string hidden_act = "gelu";
  /// Dropout after the embeddings and before each residual sum.
  double hidden_dropout_prob = 0.1;
  /// Dropout on the attention probabilities.
  double attention_probs_dropout_prob = 0.1;
  /// Rows of the position table. In the RoBERTas the first token takes row pad_token_id + 1.
  int64_t max_position_embeddings = 512;
  /// Rows of the token-type table. DistilBERT has none.
  int64_t type_vocab_size = 2;
  /// The standard deviation of new weights.
  double initializer_range = 0.02;
  /// Added to the variance in every LayerNorm.
  double layer_norm_eps = 1e-12;
  /// This row of the word table gets no gradient.
  int64_t pad_token_id = 0;
  /// Whether there is a "pooler". On loading, the weights decide.
  bool add_pooling_layer = true;

  /// The most tokens that a row can have, special ones included.
  THAW_API int64_t max_length() const;
  bool operator==(const EncoderConfig&) const = default;
};

/// Tensors on another device than the encoder's are copied to it.
struct EncoderInput {
  /// Integers [batch, length]. Give either these or inputs_embeds.
  at::Tensor input_ids;
  /// [batch, length], zero or false at the padding, which may be anywhere. Default: all ones.
  at::Tensor attention_mask;
  /// Integers [batch, length] or [1, length]. Default: zeros. DistilBERT ignores them.
  at::Tensor token_type_ids;
  /// Integers [batch, length] or [1, length]. Default: as transformers counts for the model type.
  at::Tensor position_ids;
  /// [batch, length, width], in place of rows of the word table.
  at::Tensor inputs_embeds;
  /// Whether to fill EncoderOutput::hidden_states.
  bool output_hidden_states = false;
  /// Whether to fill EncoderOutput::attentions.
  bool output_attentions = false;
};

struct EncoderOutput {
  /// [batch, length, width].
  at::Tensor last_hidden_state;
  /// [batch, width], from each row's first real token. Undefined without a pooler.
  at::Tensor pooler_output;
  /// The output of the embeddings, then that of each layer.
  std::vector<at::Tensor> hidden_states;
  /// For each layer [batch, heads, query, key], after dropout.
  std::vector<at::Tensor> attentions;
};

/// Its children are "embeddings", "encoder" (which holds "encoder.layer.N") and "pooler".
class THAW_API EncoderImpl : public torch::nn::Module, public detail::PythonNames {
 public:
  /// Random weights from the default generator, on current_device(), in training mode.
  explicit EncoderImpl(const EncoderConfig& config);
  /// For thaw's loaders. The parts keep their own modes.
  explicit EncoderImpl(std::shared_ptr<detail::EncoderParts> parts, bool training = true);

  EncoderOutput forward(const EncoderInput& input);

  /// Its vocab_size follows the word table when that grows.
  EncoderConfig config() const;
  /// The encoder's own table, "embeddings.word_embeddings".
  torch::nn::Embedding word_embeddings() const;

  std::shared_ptr<Module> clone(const std::optional<at::Device>& device = {}) const override;

 private:
  friend class TaskModel;
  friend struct detail::EncoderParts;

  /// Gives an encoder without a pooler a random one.
  void ensure_pooler();
  void clone_(Module& original, const std::optional<at::Device>& device) override;
  std::string python_path(std::string_view path) const override;

  std::shared_ptr<detail::EncoderParts> parts_;
};
THAW_MODULE(Encoder);

struct ModelOptions {
  /// Where the weights go.
  c10::Device device = current_device();
  /// What they are cast to, whatever the files hold.
  at::ScalarType dtype = at::kFloat;
};

/// The values of model_type that the encoder runs. Other models come through load_exported.
THAW_API std::vector<std::string> encoder_types();

/// What transformers' AutoModel calls the module or parameter at `path`, if it has the like:
/// DistilBERT's "encoder.layer.0.attention.self.query" is "transformer.layer.0.attention.q_lin".
THAW_API std::optional<std::string> transformers_name(const Encoder& encoder,
                                                      std::string_view path);

/// Reads config.json from a Hugging Face model folder. What the encoder does not implement, such
/// as another architecture or BERT as a decoder, is refused by name.
THAW_API EncoderConfig load_encoder_config(const std::filesystem::path& folder);

/// Loads a Hugging Face model folder, in eval mode. A task's head in the weights is passed over.
THAW_API Encoder load_encoder(const std::filesystem::path& folder,
                              const ModelOptions& options = {});

/// Writes config.json and model.safetensors, for load_encoder and transformers' AutoModel. An
/// encoder from a sentence-transformers folder brings that folder's pooling files along.
THAW_API void save_encoder(const std::filesystem::path& folder, const Encoder& encoder);

}  // namespace thaw::text

// What hooks on an encoder or a classifier itself are given.

template <>
struct thaw::HookFields<thaw::text::EncoderInput> {
  static auto of(text::EncoderInput& input) {
    return std::tie(input.input_ids, input.attention_mask, input.token_type_ids, input.position_ids,
                    input.inputs_embeds, input.output_hidden_states, input.output_attentions);
  }
};

template <>
struct thaw::HookFields<thaw::text::EncoderOutput> {
  static auto of(text::EncoderOutput& output) {
    return std::tie(output.last_hidden_state, output.pooler_output, output.hidden_states,
                    output.attentions);
  }
};
