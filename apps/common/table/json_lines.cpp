#include "table/json_lines.h"

#include <algorithm>
#include <utility>

#include <nlohmann/json.hpp>
#include <rapidjson/reader.h>

#include "table/columns.h"
#include "table/formats.h"
#include "table/unicode.h"

namespace finetune {

namespace {

using nlohmann::json;

bool has_content(std::string_view line) {
  return !line.empty() && !line.starts_with("//") && !line.starts_with("```");
}

/// Keeps the members of a line's object, and the items of its arrays. What lies deeper is never
/// used.
struct Members : rapidjson::BaseReaderHandler<> {
  bool Null() { return keep(nullptr); }
  bool Bool(bool value) { return keep(value); }
  bool String(const char* text, size_t size, bool) { return keep(std::string_view(text, size)); }
  bool StartObject() { return keep(json::object()) && ++depth > 0; }
  bool StartArray() { return keep(json::array()) && ++depth > 0; }
  bool EndObject(size_t) { return depth-- > 0; }
  bool EndArray(size_t) { return depth-- > 0; }

  /// Python's NaN and Infinity are null. False for a member beyond the range of a double.
  bool RawNumber(const char* text, size_t size, bool) {
    if (depth > 2 || std::string_view(text, size).find_first_of("IN") < size) return Null();
    const auto number = json::parse(text, text + size, nullptr, /*allow_exceptions=*/false);
    return number.is_number() ? keep(number) : depth != 1 && Null();
  }

  bool Key(const char* text, size_t size, bool) {
    if (depth != 1) return true;
    const auto [member, is_new] = object.emplace(std::string(text, size), nullptr);
    if (!is_new) throw BadLine(line, "the key ", quote(member.key()), " comes twice");
    latest = &*member;
    return true;
  }

  bool keep(auto&& value) {
    if (depth == 1 && latest != nullptr) *latest = value;
    if (depth == 2 && latest != nullptr && latest->is_array()) latest->emplace_back(value);
    return true;
  }

  size_t line;
  size_t depth = 0;
  json object = json::object();
  json* latest = nullptr;
};

json parse_object(std::string_view source, size_t line) {
  using namespace rapidjson;
  check_row_size(source.size(), line);
  Members members{.line = line};
  MemoryStream input(source.data(), source.size());
  const ParseResult result =
      Reader().Parse<kParseIterativeFlag | kParseNanAndInfFlag | kParseNumbersAsStringsFlag>(
          input, members);
  if (result == kParseErrorNumberTooBig || result == kParseErrorTermination) {
    throw BadLine(line, "a number is too large");
  }
  if (result.IsError()) {
    const auto place = result.Offset() >= source.size()
                           ? "it ends too early"
                           : "it goes wrong at byte " + std::to_string(result.Offset() + 1);
    throw BadLine(line, "this line is not a whole JSON object: ", place);
  }
  if (!source.starts_with('{')) throw BadLine(line, "this line is not a JSON object");
  return std::move(members.object);
}

std::vector<std::string> keys_of(const json& object) {
  std::vector<std::string> keys;
  keys.reserve(object.size());
  for (const auto& item : object.items()) keys.push_back(item.key());
  return keys;
}

/// `what` names the value in a message.
std::string scalar_text(const json& value, const std::string& what, size_t line) {
  if (value.is_string()) return value.get<std::string>();
  if (value.is_null()) throw BadLine(line, what, " is null or NaN");
  if (value.is_structured()) {
    throw BadLine(line, what, " is an ", value.type_name(), ", not a single value");
  }
  if (value.is_number_float() && std::abs(value.get<double>()) >= 0x1p53) {
    throw BadLine(line, what, " is a number too large to read exactly; put quotes around it");
  }
  // Data frames write the class 1 as 1.0 once their column has held a missing value.
  const auto text = value.dump();
  return text.ends_with(".0") ? text.substr(0, text.size() - 2) : text;
}

std::string member_text(const json& object, const std::string& key, size_t line) {
  const json& value = object.at(key);
  return value.is_string() ? value.get<std::string>() : scalar_text(value, quote(key), line);
}

std::vector<std::string> member_items(const json& object, const std::string& key, size_t line) {
  const json& list = object.at(key);
  if (!list.is_array()) {
    throw BadLine(line, quote(key), " is not an array, such as [\"a\", \"b\"]");
  }
  const std::string what = "an item of " + quote(key);
  std::vector<std::string> items;
  items.reserve(list.size());
  for (const json& item : list) items.push_back(scalar_text(item, what, line));
  return items;
}

std::vector<std::string> member_labels(const json& object, const std::string& key, size_t line) {
  auto labels = member_items(object, key, line);
  for (std::string& label : labels) {
    label = compose_accents(trim(label));
    if (label.empty()) throw BadLine(line, "an item of ", quote(key), " is empty");
  }
  return labels;
}

Example example_of_words(const json& object, const TableOptions& keys, size_t line) {
  Example example{.line = line, .words = member_items(object, keys.text, line)};
  if (!keys.needs_labels()) return example;
  example.labels = member_labels(object, keys.label, line);
  if (example.words.empty()) throw BadLine(line, quote(keys.text), " is empty");
  if (example.words.size() != example.labels.size()) {
    throw BadLine(line, quote(keys.text), " has ", example.words.size(), " items and ",
                  quote(keys.label), " has ", example.labels.size(), "; each word needs one tag");
  }
  return example;
}

Example example_of_object(const json& object, const TableOptions& keys, size_t line) {
  const bool is_split = object.at(keys.text).is_array();
  if (keys.task == TaskKind::tokens && (is_split || keys.needs_labels())) {
    return example_of_words(object, keys, line);
  }
  if (is_split) {
    throw BadLine(line, quote(keys.text), " is an array, not a single value. Words with a tag ",
                  "each are data for --task tokens");
  }
  const bool has_list = keys.needs_labels() && object.at(keys.label).is_array();
  if (has_list && keys.task != TaskKind::multi_label) {
    throw BadLine(line, quote(keys.label), " is an array, not a single value. This looks like ",
                  "data for --task multi-label");
  }
  const auto text = member_text(object, keys.text, line);
  const auto pair = keys.pair.empty() ? "" : member_text(object, keys.pair, line);
  const auto label = keys.needs_labels() && !has_list ? member_text(object, keys.label, line) : "";
  Example example =
      make_example(text, keys.pair.empty() ? std::nullopt : std::optional<std::string_view>(pair),
                   label, line, keys);
  if (has_list) example.labels = member_labels(object, keys.label, line);
  return example;
}

/// Removes the lines before it too.
std::string_view take_content(std::string_view& text) {
  std::string_view line;
  while (!text.empty() && !has_content(line)) line = trim(take_line(text));
  return line;
}

}  // namespace

bool is_json(std::string_view text) {
  std::string_view line = take_content(text);
  // A title above a table may start with a bracket too, so what follows the bracket counts.
  if (line.starts_with('[')) line = trim(line == "[" ? text : line.substr(1));
  return line.starts_with('{');
}

std::vector<std::string> first_keys(std::string_view text) try {
  return keys_of(parse_object(take_content(text), 0));
} catch (const BadLine&) {
  return {};
}

std::optional<Example> JsonLines::read(std::string_view source, size_t line) {
  constexpr size_t max_listed_keys = 1000;
  source = trim(source);
  if (!has_content(source)) return std::nullopt;
  if (!std::exchange(has_begun_, true) && source.starts_with('[')) {
    throw BadLine(line, "this is one JSON array; write an object on each line (jq -c '.[]' does)");
  }
  const auto object = parse_object(source, line);
  const auto keys = keys_of(object);
  const Columns found = find_columns(keys, wanted_, line, "key");
  for (size_t i = 0; i < keys.size() && others_.size() < max_listed_keys; ++i) {
    if (!found.uses(i)) others_.insert(keys[i]);
  }
  wanted_.text = keys[found.text];
  if (found.label) wanted_.label = keys[*found.label];
  if (found.pair) wanted_.pair = keys[*found.pair];
  return example_of_object(object, wanted_, line);
}

void JsonLines::name_columns(Table& table) const {
  table.text_column = wanted_.text;
  table.pair_column = wanted_.pair;
  if (wanted_.needs_labels()) table.label_column = wanted_.label;
  table.other_columns = {others_.begin(), others_.end()};
}

Table parse_json_lines(std::string_view text, const TableOptions& options) {
  Table table{.format = Format::json_lines};
  JsonLines reader(options);
  for (size_t line = 1; !text.empty(); ++line) {
    if (auto example = reader.read(take_line(text), line)) {
      table.examples.push_back(std::move(*example));
    }
  }
  reader.name_columns(table);
  return table;
}

}  // namespace finetune
