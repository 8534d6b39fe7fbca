#include "text/tokenizer/json_value.h"

#include <cmath>
#include <limits>

#include "core/files.h"
#include "core/paths.h"
#include "text/tokenizer/utf8.h"

namespace thaw::detail::tokenizing {

namespace fs = std::filesystem;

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

std::vector<std::string> read_tokenizer_lines(const fs::path& path) {
  const std::string text = decode_text(read_tokenizer_file(path));
  const char line_end = text.find('\n') == std::string::npos ? '\r' : '\n';
  std::vector<std::string> lines;
  for (const std::string_view line : split(text, line_end)) {
    if (!is_utf8(line)) {
      fail(load_tokenizer_caller, "line ", lines.size() + 1, " of ", path, " is not UTF-8.");
    }
    lines.emplace_back(line.substr(0, line.find_last_not_of(" \t\r") + 1));
  }
  return lines;
}

JsonValue JsonValue::made(Json value, std::string source) {
  JsonValue result;
  result.file_ = std::move(source);
  result.root_ = std::make_shared<const Json>(std::move(value));
  result.value_ = result.root_.get();
  return result;
}

JsonValue JsonValue::read(const fs::path& path) {
  if (path.empty()) return {};
  const std::string name = concat(path);
  JsonValue file = made(parse_json(load_tokenizer_caller, read_tokenizer_file(path), name), name);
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

void JsonValue::refuse_unsupported(std::string_view name, std::string_view advice) const {
  fail(load_tokenizer_caller, place(), " is ", quote(name), ", which is not supported.",
       advice.empty() ? "" : " ", advice);
}

bool JsonValue::has(const std::string& key) const { return *this && value_->contains(key); }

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

std::string JsonValue::short_text() const {
  const std::optional<std::string> value = text();
  if (!value) refuse("a string");
  if (value->size() > max_short_text_bytes) {
    refuse(concat("at most ", max_short_text_bytes, " bytes"));
  }
  return *value;
}

std::string JsonValue::character() const {
  std::string value = short_text();
  if (count_characters(value) != 1) refuse("one character");
  return value;
}

std::optional<int64_t> JsonValue::count() const {
  if (!*this) return std::nullopt;
  const double number = value_->is_number() ? value_->get<double>() : -1;
  if (number < 0 || number > std::numeric_limits<int32_t>::max() || number != std::floor(number)) {
    refuse("a whole number from 0 to 2,147,483,647");
  }
  return static_cast<int64_t>(number);
}

}  // namespace thaw::detail::tokenizing
