// The files of a tokenizer's folder, and typed access to the JSON in them.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/json.h"
#include "core/messages.h"

namespace thaw::detail {

class Segmenter;

inline constexpr std::string_view load_tokenizer_caller = "text::load_tokenizer";
inline constexpr std::string_view tokenizer_json_name = "tokenizer.json";
inline constexpr std::string_view tokenizer_config_name = "tokenizer_config.json";

/// "name", or "prefix-name". A prefix that is no part of a file name is an Error from `caller`.
std::string prefixed_name(std::string_view caller, std::string_view prefix, std::string_view name);

/// A place in a JSON file. Asking for the wrong type is an error that names the file and the key.
/// A missing value and null are the same.
class JsonValue {
 public:
  JsonValue() = default;
  /// Null if `path` is empty. Otherwise the file must hold an object.
  static JsonValue read(const std::filesystem::path& path);

  explicit operator bool() const { return value_ != nullptr && !value_->is_null(); }
  const Json& json() const { return *value_; }
  /// "tokenizer.json" or "model.vocab in tokenizer.json", with the file's whole path.
  std::string place() const;
  [[noreturn]] void refuse(std::string_view expected) const;

  JsonValue operator[](const std::string& key) const;
  std::vector<JsonValue> elements() const;
  std::vector<std::pair<std::string, JsonValue>> members() const;

  std::optional<bool> flag() const;
  std::optional<std::string> text() const;
  /// From 0 to 2^31 - 1.
  std::optional<int64_t> count() const;

 private:
  JsonValue child(const Json* value, std::string_view key) const;

  std::shared_ptr<const Json> root_;
  const Json* value_ = nullptr;
  std::string file_;
  std::string key_;
};

/// Whichever of its files a folder has.
struct TokenizerFolder {
  /// `path` is a folder or one file.
  TokenizerFolder(const std::filesystem::path& path, std::string_view prefix);

  std::filesystem::path word_list;            ///< vocab.txt
  std::filesystem::path sentencepiece_model;  ///< sentencepiece.bpe.model
  JsonValue description;                      ///< tokenizer.json
  JsonValue config;                           ///< tokenizer_config.json
  JsonValue model_config;                     ///< config.json
  JsonValue special_tokens;                   ///< special_tokens_map.json
  JsonValue added_tokens;                     ///< added_tokens.json
};

/// A whole file of the folder. A Git LFS pointer or a web page in its place is named as such.
std::string read_tokenizer_file(const std::filesystem::path& path);

/// Whether transformers would run tokenizer.json as it is written. A class of its own takes only
/// the vocabulary from there, and builds the steps from tokenizer_config.json.
bool runs_as_described(const TokenizerFolder& folder);

/// A tokenizer of another kind than BERT's or XLM-RoBERTa's is refused by name.
std::shared_ptr<const Segmenter> load_segmenter(const TokenizerFolder& folder,
                                                std::optional<bool> lowercase);

}  // namespace thaw::detail
