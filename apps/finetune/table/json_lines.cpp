// JSON Lines: one object on each line.
#include <algorithm>
#include <set>

#include <nlohmann/json.hpp>
#include <rapidjson/reader.h>

#include "table/columns.h"
#include "table/formats.h"
#include "table/unicode.h"

namespace finetune {

namespace {

using nlohmann::json;

std::string_view take_line(std::string_view& text) {
  const auto line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return trim(line);
}

bool has_content(std::string_view line) {
  return !line.empty() && !line.starts_with("//") && !line.starts_with("```");
}

/// Keeps the members of a line's object. What lies deeper is never used.
struct Members : rapidjson::BaseReaderHandler<> {
  bool Bool(bool value) { return keep(value); }
  bool String(const char* text, size_t size, bool) { return keep(std::string_view(text, size)); }
  bool StartObject() { return keep(json::object()) && ++depth > 0; }
  bool StartArray() { return keep(json::array()) && ++depth > 0; }
  bool EndObject(size_t) { return depth-- > 0; }
  bool EndArray(size_t) { return depth-- > 0; }

  /// Python's NaN and Infinity stay null. False for a number beyond the range of a double.
  bool RawNumber(const char* text, size_t size, bool) {
    if (depth != 1 || std::string_view(text, size).find_first_of("IN") < size) return true;
    const auto number = json::parse(text, text + size, nullptr, /*allow_exceptions=*/false);
    return number.is_number() && keep(number);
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

std::string scalar_text(const json& object, const std::string& key, size_t line) {
  const auto& value = object.at(key);
  if (value.is_string()) return value.get<std::string>();
  if (value.is_null()) throw BadLine(line, quote(key), " is null or NaN");
  if (value.is_structured()) {
    throw BadLine(line, quote(key), " is an ", value.type_name(),
                  ", not a single value; this trains on one text and one label, not on a "
                  "multi-label task");
  }
  if (value.is_number_float() && std::abs(value.get<double>()) >= 0x1p53) {
    throw BadLine(line, quote(key), " is a number too large to read exactly; put quotes around it");
  }
  // Data frames write the class 1 as 1.0 once their column has held a missing value.
  const auto text = value.dump();
  return text.ends_with(".0") ? text.substr(0, text.size() - 2) : text;
}

}  // namespace

bool is_json(std::string_view text) {
  std::string_view line;
  while (!text.empty() && !has_content(line)) line = take_line(text);
  // A title above a table may start with a bracket too, so what follows the bracket counts.
  if (line.starts_with('[')) line = trim(line == "[" ? text : line.substr(1));
  return line.starts_with('{');
}

Table parse_json_lines(std::string_view text, const TableOptions& options) {
  constexpr size_t max_listed_keys = 1000;
  std::vector<Example> examples;
  std::set<std::string> others;
  TableOptions wanted = options;
  for (size_t line = 1; !text.empty(); ++line) {
    const auto source = take_line(text);
    if (!has_content(source)) continue;
    if (examples.empty() && source.starts_with('[')) {
      throw BadLine(line,
                    "this is one JSON array; write an object on each line (jq -c '.[]' does)");
    }

    const auto object = parse_object(source, line);
    std::vector<std::string> keys;
    keys.reserve(object.size());
    for (const auto& item : object.items()) keys.push_back(item.key());
    const auto found = find_columns(keys, wanted, line, "key");
    for (const auto& key : keys) {
      if (key == keys[found.text] || key == keys[found.label] || others.size() == max_listed_keys)
        continue;
      others.insert(key);
    }
    wanted = {keys[found.text], keys[found.label]};  // Later lines must agree with the first.
    const auto content = scalar_text(object, wanted.text, line);
    examples.push_back(make_example(content, scalar_text(object, wanted.label, line), line));
  }
  return {.examples = std::move(examples),
          .text_column = wanted.text,
          .label_column = wanted.label,
          .other_columns = {others.begin(), others.end()}};
}

}  // namespace finetune
