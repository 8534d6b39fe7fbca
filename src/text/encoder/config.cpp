#include "text/encoder/config.h"

#include <algorithm>
#include <type_traits>

#include "core/messages.h"
#include "text/encoder/architectures.h"

namespace thaw::detail {
namespace {

// The key of config.json for a field. Empty if the architecture has no such setting.
std::string key_of(const Architecture& architecture, std::string_view field) {
  const auto found = std::ranges::find(architecture.config_keys, field, &OwnName::bert);
  return std::string(found == architecture.config_keys.end() ? field : found->own);
}

// Calls visit_key(key, field) for every field that config.json holds.
template <class Config, class Visit>
void for_each_field(Config& config, const Visit& visit_key) {
  const Architecture& architecture = architecture_of(config);
  const auto visit = [&](std::string_view name, auto& field) {
    if (const std::string key = key_of(architecture, name); !key.empty()) visit_key(key, field);
  };
  visit("model_type", config.model_type);
  visit("vocab_size", config.vocab_size);
  visit("hidden_size", config.hidden_size);
  visit("num_hidden_layers", config.num_hidden_layers);
  visit("num_attention_heads", config.num_attention_heads);
  visit("intermediate_size", config.intermediate_size);
  visit("hidden_act", config.hidden_act);
  visit("hidden_dropout_prob", config.hidden_dropout_prob);
  visit("attention_probs_dropout_prob", config.attention_probs_dropout_prob);
  visit("max_position_embeddings", config.max_position_embeddings);
  visit("type_vocab_size", config.type_vocab_size);
  visit("initializer_range", config.initializer_range);
  visit("layer_norm_eps", config.layer_norm_eps);
  visit("pad_token_id", config.pad_token_id);
}

// The first BERT folders have no model_type.
std::string model_type_of(std::string_view caller, std::string_view source, const Json& json) {
  if (!json.value("model_type", Json()).is_null()) {
    return json["model_type"].is_string() ? json["model_type"].get<std::string>()
                                          : json["model_type"].dump();
  }
  const std::string classes = json.value("architectures", Json()).dump();
  for (const Architecture& row : architectures) {
    for (const char* rest : {"Model", "For", "LMHeadModel"}) {
      if (classes.starts_with(concat("[\"", row.class_prefix, rest))) return concat(row.model_type);
    }
  }
  // Google's own have no architectures either. ALBERT, ELECTRA and RoBERTa share their keys, and
  // show in an embedding size, or in padding and token types.
  const auto has = [&](const char* key) { return json.contains(key); };
  if (classes == "null" && has("hidden_size") && has("num_hidden_layers") &&
      has("num_attention_heads") && has("intermediate_size") && !has("embedding_size") &&
      json.value("type_vocab_size", Json()) != 1 && json.value("pad_token_id", Json()) != 1) {
    return "bert";
  }
  fail(caller, source, " has no \"model_type\", and is not the config of a BERT");
}

void require_choice(std::string_view caller, std::string_view source, std::string_view key,
                    const std::string& value, const std::vector<std::string>& choices) {
  if (std::ranges::find(choices, value) == choices.end()) {
    fail(caller, source, " has ", key, " ", quote(value), ", which is not supported. There are ",
         quote_list(choices), ".");
  }
}

// Keys that change what the model computes, and the one value of each that the encoder implements.
void refuse_variants(std::string_view caller, std::string_view source, const Json& json) {
  const Json plain = {{"is_decoder", false},
                      {"add_cross_attention", false},
                      {"position_embedding_type", "absolute"},
                      {"pruned_heads", Json::object()},
                      {"quantization_config", nullptr},
                      {"auto_map", nullptr}};  // The model's own Python code.
  for (const auto& [key, supported] : plain.items()) {
    const Json value = json.value(key, Json());
    if (!value.is_null() && value != supported) {
      fail(caller, source, " has ", key, " ",
           value.is_string() ? quote(value.get<std::string>())
                             : (value.is_structured() ? "set" : value.dump()),
           ", which is not supported");
    }
  }
}

}  // namespace

const Architecture& architecture_of(const text::EncoderConfig& config, std::string_view caller,
                                    std::string_view source) {
  require_choice(caller, source, "model_type", config.model_type, text::encoder_types());
  return *std::ranges::find(architectures, config.model_type, &Architecture::model_type);
}

void check_config(std::string_view caller, std::string_view source,
                  const text::EncoderConfig& config) {
  constexpr int64_t max_layers = 1'000;
  constexpr int64_t max_size = 100'000'000;
  const Architecture& architecture = architecture_of(config, caller, source);
  const auto require = [&](std::string_view field, auto value, decltype(value) least,
                           decltype(value) most) {
    const std::string key = key_of(architecture, field);
    if (!key.empty() && !(value >= least && value <= most)) {
      fail(caller, source, " has ", key, " ", value, ", which must be from ", least, " to ", most);
    }
  };
  require_choice(caller, source, key_of(architecture, "hidden_act"), config.hidden_act,
                 {"gelu", "gelu_new", "gelu_pytorch_tanh", "relu"});
  require("vocab_size", config.vocab_size, 1, max_size);
  require("hidden_size", config.hidden_size, 1, max_size);
  require("num_hidden_layers", config.num_hidden_layers, 0, max_layers);
  require("num_attention_heads", config.num_attention_heads, 1, config.hidden_size);
  require("intermediate_size", config.intermediate_size, 1, max_size);
  require("hidden_dropout_prob", config.hidden_dropout_prob, 0, 1);
  require("attention_probs_dropout_prob", config.attention_probs_dropout_prob, 0, 1);
  require("type_vocab_size", config.type_vocab_size, 1, max_size);
  require("initializer_range", config.initializer_range, 0, max_size);
  require("layer_norm_eps", config.layer_norm_eps, 0, 1);
  require("pad_token_id", config.pad_token_id, 0, config.vocab_size - 1);
  require("max_position_embeddings", config.max_position_embeddings,
          architecture.first_position(config) + 1, max_size);
  if (config.hidden_size % config.num_attention_heads != 0) {
    fail(caller, source, " has ", key_of(architecture, "num_attention_heads"), " ",
         config.num_attention_heads, ", which does not divide ",
         key_of(architecture, "hidden_size"), " ", config.hidden_size);
  }
  // It could not be saved, and the folder would compute something else.
  if (const double fixed = text::EncoderConfig().layer_norm_eps;
      key_of(architecture, "layer_norm_eps").empty() && config.layer_norm_eps != fixed) {
    fail(caller, source, " has layer_norm_eps ", config.layer_norm_eps, ", which is always ", fixed,
         " in ", config.model_type);
  }
}

text::EncoderConfig config_from_json(std::string_view caller, std::string_view source,
                                     const Json& json) {
  if (!json.is_object()) fail(caller, source, " is not a JSON object");
  text::EncoderConfig config{.model_type = model_type_of(caller, source, json)};
  const Architecture& architecture = architecture_of(config, caller, source);
  config.pad_token_id = architecture.pad_token_id;
  config.vocab_size = architecture.vocab_size;
  config.num_hidden_layers = architecture.layers;
  config.add_pooling_layer = architecture.has_bare_pooler;
  if (!architecture.has_token_types) config.type_vocab_size = 0;
  refuse_variants(caller, source, json);

  for_each_field(config, [&]<class Field>(const std::string& key, Field& field) {
    const Json value = json.value(key, Json());
    if (value.is_null()) return;
    constexpr bool text = std::is_same_v<Field, std::string>, whole = std::is_integral_v<Field>;
    if (!(text ? value.is_string() : (whole ? value.is_number_integer() : value.is_number()))) {
      fail(caller, source, " has ", key, " ", quote(value.dump()), ", which must be ",
           text ? "a string" : (whole ? "a whole number" : "a number"));
    }
    field = value.get<Field>();
  });
  check_config(caller, source, config);
  return config;
}

Json config_to_json(const text::EncoderConfig& config) {
  Json json;
  for_each_field(config, [&](const std::string& key, const auto& field) { json[key] = field; });
  return json;
}

double parameter_count(const text::EncoderConfig& config) {
  const auto width = static_cast<double>(config.hidden_size);
  const auto inner = static_cast<double>(config.intermediate_size);
  const auto table_rows = static_cast<double>(config.vocab_size + config.max_position_embeddings +
                                              config.type_vocab_size);
  const double layer = width * (4 * width + 2 * inner + 9) + inner;
  return width * (table_rows + 2) + layer * static_cast<double>(config.num_hidden_layers);
}

}  // namespace thaw::detail

std::vector<std::string> thaw::text::encoder_types() {
  std::vector<std::string> types;
  for (const auto& row : detail::architectures) types.emplace_back(row.model_type);
  return types;
}
