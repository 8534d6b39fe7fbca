// Reading the files of a tokenizer, and typed access to the JSON in them.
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

namespace thaw::detail::tokenizing {

inline constexpr std::string_view load_tokenizer_caller = "text::load_tokenizer";
inline constexpr std::string_view convert_advice =
    "Load it in transformers and call save_pretrained, which writes a tokenizer.json.";
/// The limit on what a stage may put into a text at one place.
inline constexpr size_t max_short_text_bytes = 256;

/// A whole file. A Git LFS pointer or a web page in its place is named as such.
std::string read_tokenizer_file(const std::filesystem::path& path);
/// The lines of such a file as editors save it, without the spaces at their ends.
std::vector<std::string> read_tokenizer_lines(const std::filesystem::path& path);

/// A place in a JSON file. Asking for the wrong type is an error that names the file and the key.
/// A missing value and null are the same.
class JsonValue {
 public:
  JsonValue() = default;
  /// Null if `path` is empty. Otherwise the file must hold an object.
  static JsonValue read(const std::filesystem::path& path);

  /// Settings that thaw made itself, from those in `source`.
  static JsonValue made(Json value, std::string source);

  explicit operator bool() const { return value_ != nullptr && !value_->is_null(); }
  const Json& json() const { return *value_; }
  /// "tokenizer.json" or "model.vocab in tokenizer.json", with the file's whole path.
  std::string place() const;
  [[noreturn]] void refuse(std::string_view expected) const;
  /// For a stage or a class that thaw lacks.
  [[noreturn]] void refuse_unsupported(std::string_view name, std::string_view advice = {}) const;

  /// Also true if its value is null.
  bool has(const std::string& key) const;
  JsonValue operator[](const std::string& key) const;
  std::vector<JsonValue> elements() const;
  std::vector<std::pair<std::string, JsonValue>> members() const;

  std::optional<bool> flag() const;
  std::optional<std::string> text() const;
  /// A string that must be there, of at most max_short_text_bytes.
  std::string short_text() const;
  /// The same, of one character.
  std::string character() const;
  /// From 0 to 2^31 - 1.
  std::optional<int64_t> count() const;

 private:
  JsonValue child(const Json* value, std::string_view key) const;

  std::shared_ptr<const Json> root_;
  const Json* value_ = nullptr;
  std::string file_;
  std::string key_;
};

}  // namespace thaw::detail::tokenizing
