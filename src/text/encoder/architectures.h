// The architectures that the encoder runs. Adding one is adding a row.
//
// All of them have BERT's modules, under BERT's names. A row says what computes otherwise, and what
// transformers calls otherwise.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include <thaw/text/encoder.h>

namespace thaw::detail {

/// A name of BERT's and the architecture's own, which is empty if it has no such thing.
struct OwnName {
  std::string_view bert, own;
};

struct Architecture {
  enum class Positions {
    from_zero,
    /// Tokens that are not padding are counted from the padding's id plus 1.
    after_padding_id,
  };
  enum class Activation { tanh, relu };

  std::string_view model_type;

  /// What transformers calls it: the start of its classes' names, the encoder inside a model with a
  /// head, and the stack of layers.
  std::string_view class_prefix, body, stack = "encoder";
  /// The pooler's linear layer in a bare encoder. transformers passes over one that it lacks.
  std::string_view bare_pooler = "pooler.dense";
  /// In a sequence classifier: the pooler's linear layer, the dropout after it, and the head.
  std::string_view pooler, dropout = "dropout", head = "classifier";
  /// The modules of a layer, and the keys of config.json, that are not named as BERT's are.
  std::span<const OwnName> layer_names = {}, config_keys = {};
  /// The key for the dropout before a sequence's head, and before that of the tokens.
  std::string_view sequence_dropout_key = "classifier_dropout";
  std::string_view token_dropout_key = "classifier_dropout";

  Positions positions = Positions::from_zero;
  bool has_token_types = true, has_bare_pooler = true;
  /// Whether dropout comes between attention and its residual sum.
  bool drops_attention_output = true;
  /// Whether the dropout before a sequence's head comes before the pooler too.
  bool drops_pooler_input = false;
  Activation pooler_activation = Activation::tanh;

  /// Where config.json gives none.
  int64_t pad_token_id = 0, vocab_size = 30522, layers = 12;
  std::optional<double> sequence_dropout = {};

  /// The row of the position table that padding takes, if it has one.
  std::optional<int64_t> padding_position(const text::EncoderConfig& config) const {
    return positions == Positions::from_zero ? std::nullopt : std::optional(config.pad_token_id);
  }
  int64_t first_position(const text::EncoderConfig& config) const {
    return padding_position(config).value_or(-1) + 1;
  }
};

inline constexpr OwnName distilbert_layer[] = {
    {"attention.self.query", "attention.q_lin"},
    {"attention.self.key", "attention.k_lin"},
    {"attention.self.value", "attention.v_lin"},
    {"attention.self.dropout", "attention.dropout"},
    {"attention.self", ""},
    {"attention.output.dense", "attention.out_lin"},
    {"attention.output.LayerNorm", "sa_layer_norm"},
    {"attention.output", ""},
    {"intermediate.dense", "ffn.lin1"},
    {"intermediate", ""},
    {"output.dense", "ffn.lin2"},
    {"output.dropout", "ffn.dropout"},
    {"output.LayerNorm", "output_layer_norm"},
    {"output", ""},
};

inline constexpr OwnName distilbert_keys[] = {
    {"hidden_size", "dim"},
    {"num_hidden_layers", "n_layers"},
    {"num_attention_heads", "n_heads"},
    {"intermediate_size", "hidden_dim"},
    {"hidden_act", "activation"},
    {"hidden_dropout_prob", "dropout"},
    {"attention_probs_dropout_prob", "attention_dropout"},
    {"type_vocab_size", ""},
    {"layer_norm_eps", ""},
};

inline constexpr Architecture architectures[] = {
    {.model_type = "bert", .class_prefix = "Bert", .body = "bert", .pooler = "bert.pooler.dense"},
    {.model_type = "distilbert",
     .class_prefix = "DistilBert",
     .body = "distilbert",
     .stack = "transformer",
     .bare_pooler = "pre_classifier",
     .pooler = "pre_classifier",
     .layer_names = distilbert_layer,
     .config_keys = distilbert_keys,
     .sequence_dropout_key = "seq_classif_dropout",
     .token_dropout_key = "",
     .has_token_types = false,
     .has_bare_pooler = false,
     .drops_attention_output = false,
     .pooler_activation = Architecture::Activation::relu,
     .layers = 6,
     .sequence_dropout = 0.2},
    {.model_type = "roberta",
     .class_prefix = "Roberta",
     .body = "roberta",
     .pooler = "classifier.dense",
     .dropout = "classifier.dropout",
     .head = "classifier.out_proj",
     .positions = Architecture::Positions::after_padding_id,
     .drops_pooler_input = true,
     .pad_token_id = 1,
     .vocab_size = 50265},
    {.model_type = "xlm-roberta",
     .class_prefix = "XLMRoberta",
     .body = "roberta",
     .pooler = "classifier.dense",
     .dropout = "classifier.dropout",
     .head = "classifier.out_proj",
     .positions = Architecture::Positions::after_padding_id,
     .drops_pooler_input = true,
     .pad_token_id = 1},
};

/// A model_type that has no row is an error from `caller` that names `source`.
const Architecture& architecture_of(const text::EncoderConfig& config,
                                    std::string_view caller = "text::Encoder",
                                    std::string_view source = "the config");

}  // namespace thaw::detail
