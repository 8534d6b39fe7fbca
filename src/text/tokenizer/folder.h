// Which files a tokenizer's folder has.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "text/tokenizer/json_value.h"

namespace thaw::detail::tokenizing {

inline constexpr std::string_view tokenizer_json_name = "tokenizer.json";
inline constexpr std::string_view tokenizer_config_name = "tokenizer_config.json";

/// "name", or "prefix-name". A prefix that is no part of a file name is an Error from `caller`.
std::string prefixed_name(std::string_view caller, std::string_view prefix, std::string_view name);

/// A path is empty, and a value null, if the folder lacks that file.
struct TokenizerFolder {
  /// `path` is a folder or one file.
  TokenizerFolder(const std::filesystem::path& path, std::string_view prefix);

  std::filesystem::path word_list;            ///< vocab.txt
  std::filesystem::path sentencepiece_model;  ///< sentencepiece.bpe.model
  std::filesystem::path token_ids;            ///< vocab.json, if merges.txt is there too
  std::filesystem::path merges;               ///< merges.txt
  std::filesystem::path chat_template;        ///< chat_template.jinja
  JsonValue description;                      ///< tokenizer.json
  JsonValue config;                           ///< tokenizer_config.json
  JsonValue model_config;                     ///< config.json
  JsonValue special_tokens;                   ///< special_tokens_map.json
  JsonValue added_tokens;                     ///< added_tokens.json
};

}  // namespace thaw::detail::tokenizing
