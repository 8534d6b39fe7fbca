// load_tokenizer, and the limits and settings around a folder's pipeline.
#include <algorithm>

#include <thaw/text/tokenizer.h>

#include "core/files.h"
#include "text/tokenizer/classes.h"
#include "text/tokenizer/special_tokens.h"
#include "text/tokenizer/vocabulary_access.h"

namespace thaw::detail::tokenizing {
namespace {

/// Adds the settings that mean nothing to thaw, but should reach transformers in a saved folder.
void keep_settings(const TokenizerFolder& folder, Json& config) {
  for (const char* key : {"chat_template", "model_input_names", "clean_up_tokenization_spaces",
                          "trim_offsets", "add_bos_token", "add_eos_token"}) {
    if (folder.config[key]) config[key] = folder.config[key].json();
  }
  if (!folder.chat_template.empty()) {
    config["chat_template"] = repair_utf8(
        decode_text(read_file(load_tokenizer_caller, folder.chat_template, max_json_bytes)));
  }
  // The generic class gives no type ids unless it is told to.
  if (config["tokenizer_class"] == generic_tokenizer_class &&
      folder.model_config["type_vocab_size"].count() > 1) {
    config.emplace("model_input_names", Json{"input_ids", "token_type_ids", "attention_mask"});
  }
}

/// The smaller of the tokenizer's limit and the model's positions.
std::optional<int64_t> read_max_length(const TokenizerFolder& folder) {
  std::optional<int64_t> limit;
  for (const char* key : {"max_len", "model_max_length"}) {
    const JsonValue value = folder.config[key];
    if (!value) continue;
    // transformers writes 1e30 for "none".
    if (!value.json().is_number() || value.json().get<double>() <= 1e9) limit = value.count();
  }
  auto positions = folder.model_config["max_position_embeddings"].count();
  if (!positions) positions = folder.model_config["n_positions"].count();
  if (positions) {
    const std::string type = folder.model_config["model_type"].text().value_or("");
    if (type.find("roberta") != std::string::npos || type == "camembert" || type == "mpnet") {
      *positions -= folder.model_config["pad_token_id"].count().value_or(1) + 1;
    }
    if (*positions > 0) limit = std::min(*positions, limit.value_or(*positions));
  }
  return limit;
}

/// `name` is "padding" or "truncation". Of those in tokenizer.json, only the direction counts.
text::Side read_side(const TokenizerFolder& folder, const std::string& name) {
  const JsonValue set = folder.config[name + "_side"];
  const JsonValue value = set ? set : folder.description[name]["direction"];
  const std::string side = value.text().value_or("right");
  if (side == "left" || side == "Left") return text::Side::left;
  if (side != "right" && side != "Right") value.refuse(R"("right" or "left")");
  return text::Side::right;
}

text::Vocabulary::Placeholders read_placeholders(const JsonValue& listed,
                                                 const TokenizerState& state) {
  text::Vocabulary::Placeholders placeholders;
  for (const auto& [token, value] : listed.members()) {
    const int64_t count = value.count().value_or(0);
    const int64_t first = state.find(token).value_or(-1);
    bool is_whole = count > 0 && first >= state.model().size();
    for (int64_t index = 1; is_whole && index < count; ++index) {
      const std::string next = vector_token(token, index);
      is_whole = state.find(next) == first + index && !listed[next];
    }
    // Python may have unloaded it since, and passed this entry along.
    if (is_whole) placeholders[token] = count;
  }
  return placeholders;
}

}  // namespace
}  // namespace thaw::detail::tokenizing

namespace thaw::text {

std::shared_ptr<Tokenizer> load_tokenizer(const std::filesystem::path& path,
                                          const TokenizerOptions& options) {
  if (options.max_length && *options.max_length < 1) {
    detail::fail(tokenizing::load_tokenizer_caller, "max_length must be at least 1, not ",
                 *options.max_length, ".");
  }
  const tokenizing::TokenizerFolder folder(path, options.prefix);
  tokenizing::LoadedPipeline loaded = tokenizing::load_pipeline(folder, options);
  const auto state = std::make_shared<tokenizing::TokenizerState>(loaded.pipeline);
  auto& settings = state->settings;
  settings.has_class = loaded.built_by != nullptr;
  settings.config = std::move(loaded.config);
  tokenizing::keep_settings(folder, settings.config);
  tokenizing::load_special_tokens(folder, loaded.built_by, options.special_tokens, *state);
  if (options.add_prefix_space && settings.frame.trim == tokenizing::Frame::Trim::all) {
    settings.frame.trim = tokenizing::Frame::Trim::all_but_added;
  }
  settings.max_length =
      options.max_length ? options.max_length : tokenizing::read_max_length(folder);
  settings.padding_side = tokenizing::read_side(folder, "padding");
  settings.truncation_side = tokenizing::read_side(folder, "truncation");

  auto tokenizer = std::make_shared<Tokenizer>(state);
  detail::VocabularyAccess::placeholders(*tokenizer) =
      tokenizing::read_placeholders(folder.config[detail::placeholders_key], *state);
  return tokenizer;
}

}  // namespace thaw::text
