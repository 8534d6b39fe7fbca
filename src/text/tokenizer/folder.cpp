#include "text/tokenizer/folder.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/files.h"
#include "core/paths.h"
#include "text/tokenizer/sentence_piece.h"
#include "text/tokenizer/word_piece.h"

namespace thaw::detail {

namespace fs = std::filesystem;

std::string prefixed_name(std::string_view caller, std::string_view prefix, std::string_view name) {
  if (prefix.find_first_of(std::string_view("/\\\0", 3)) != std::string_view::npos) {
    fail(caller, "the prefix ", quote(prefix), " must be part of a file name, without a slash.");
  }
  return concat(prefix, prefix.empty() ? "" : "-", name);
}

std::string read_tokenizer_file(const fs::path& path) {
  std::string bytes = read_file(load_tokenizer_caller, path, max_json_bytes);
  if (bytes.empty()) fail(load_tokenizer_caller, path, " is empty.");
  if (bytes.starts_with("version https://git-lfs")) {
    fail(load_tokenizer_caller, path, " is a Git LFS pointer, not the file. Run `git lfs pull`.");
  }
  if (bytes.starts_with("<!DOCTYPE") || bytes.starts_with("<!doctype") ||
      bytes.starts_with("<html")) {
    fail(load_tokenizer_caller, path, " is a web page, not the file. Download the raw file.");
  }
  return bytes;
}

JsonValue JsonValue::read(const fs::path& path) {
  JsonValue file;
  if (path.empty()) return file;
  file.file_ = concat(path);
  file.root_ = std::make_shared<const Json>(
      parse_json(load_tokenizer_caller, read_tokenizer_file(path), file.file_));
  file.value_ = file.root_.get();
  if (!file.value_->is_object()) file.refuse("an object");
  return file;
}

std::string JsonValue::place() const { return key_.empty() ? file_ : key_ + " in " + file_; }

void JsonValue::refuse(std::string_view expected) const {
  const std::string found = !*this                    ? "missing"
                            : value_->is_string()     ? quote(value_->get<std::string>())
                            : value_->is_structured() ? concat("an ", value_->type_name())
                                                      : value_->dump();
  fail(load_tokenizer_caller, place(), " must be ", expected, ", but is ", found, ".");
}

JsonValue JsonValue::child(const Json* value, std::string_view key) const {
  JsonValue result = *this;
  result.value_ = value;
  result.key_ = join_path(key_, key);
  return result;
}

JsonValue JsonValue::operator[](const std::string& key) const {
  if (!*this) return child(nullptr, key);
  if (!value_->is_object()) refuse("an object");
  const auto found = value_->find(key);
  return child(found == value_->end() ? nullptr : &*found, key);
}

std::vector<JsonValue> JsonValue::elements() const {
  std::vector<JsonValue> result;
  if (!*this) return result;
  if (!value_->is_array()) refuse("a list");
  for (const Json& element : *value_) {
    result.push_back(child(&element, std::to_string(result.size())));
  }
  return result;
}

std::vector<std::pair<std::string, JsonValue>> JsonValue::members() const {
  std::vector<std::pair<std::string, JsonValue>> result;
  if (!*this) return result;
  if (!value_->is_object()) refuse("an object");
  for (const auto& member : value_->items()) {
    result.emplace_back(member.key(), child(&member.value(), member.key()));
  }
  return result;
}

std::optional<bool> JsonValue::flag() const {
  if (!*this) return std::nullopt;
  if (!value_->is_boolean()) refuse("true or false");
  return value_->get<bool>();
}

std::optional<std::string> JsonValue::text() const {
  if (!*this) return std::nullopt;
  if (!value_->is_string()) refuse("a string");
  return value_->get<std::string>();
}

std::optional<int64_t> JsonValue::count() const {
  if (!*this) return std::nullopt;
  const double number = value_->is_number() ? value_->get<double>() : -1;
  if (number < 0 || number > std::numeric_limits<int32_t>::max() || number != std::floor(number)) {
    refuse("a whole number from 0 to 2,147,483,647");
  }
  return static_cast<int64_t>(number);
}

TokenizerFolder::TokenizerFolder(const fs::path& path, std::string_view prefix) {
  const auto name_of = [&](std::string_view name) {
    return prefixed_name(load_tokenizer_caller, prefix, name);
  };
  const std::vector<std::string> main_names = {name_of(tokenizer_json_name),
                                               name_of(WordPiece::file_name),
                                               name_of(SentencePiece::file_name)};
  std::error_code error;
  if (!fs::exists(path, error)) {
    fail(load_tokenizer_caller, path, " does not exist. It must be a model's folder on this ",
         "machine; `hf download` fetches one.");
  }
  fs::path folder = path;
  if (!fs::is_directory(path, error)) {
    // A file under its usual name stands for its folder, whose settings it needs.
    if (std::ranges::find(main_names, path.filename().string()) == main_names.end()) {
      if (path.extension() == ".json") {
        description = JsonValue::read(path);
      } else {
        (path.extension() == ".model" ? sentencepiece_model : word_list) = path;
      }
      return;
    }
    folder = path.parent_path();
  }

  // A dangling link counts as a file, so that it is reported rather than passed over.
  const auto existing = [&](const std::string& name) {
    return is_listed(folder / name) ? folder / name : fs::path();
  };
  description = JsonValue::read(existing(main_names[0]));
  word_list = existing(main_names[1]);
  sentencepiece_model = existing(main_names[2]);
  if (!description && word_list.empty() && sentencepiece_model.empty()) {
    fail(load_tokenizer_caller, path, " holds no tokenizer: it has none of ",
         quote_list(main_names), ".");
  }
  config = JsonValue::read(existing(name_of(tokenizer_config_name)));
  model_config = JsonValue::read(existing("config.json"));
  special_tokens = JsonValue::read(existing(name_of("special_tokens_map.json")));
  added_tokens = JsonValue::read(existing(name_of("added_tokens.json")));
}

}  // namespace thaw::detail
