// JSON Lines: one object on each line.
#include <algorithm>
#include <set>

#include <nlohmann/json.hpp>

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

/// Python writes NaN and Infinity, which JSON lacks and its parsers refuse. Here they are null.
std::string with_nulls(std::string_view source) {
  std::string result;
  bool in_string = false;
  while (!source.empty()) {
    size_t size = source[0] == '\\' && in_string ? 2 : 1;
    in_string ^= source[0] == '"';
    std::string_view piece = source.substr(0, size);
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (in_string || !source.starts_with(word)) continue;
      piece = "null";
      size = word.size();
    }
    result += piece;
    source.remove_prefix(std::min(size, source.size()));
  }
  return result;
}

json parse_object(std::string_view source, size_t line) {
  check_row_size(source.size(), line);
  std::set<std::string> keys;
  const auto refuse_repeats = [&](int depth, json::parse_event_t event, const json& key) {
    if (depth == 1 && event == json::parse_event_t::key && !keys.insert(key).second) {
      throw BadLine(line, "the key " + quote(key.get<std::string>()) + " comes twice");
    }
    return depth <= 1;  // What lies deeper is never used.
  };
  const bool may_have_words =
      source.find("NaN") != source.npos || source.find("Infinity") != source.npos;
  json object;
  try {
    object = json::parse(may_have_words ? with_nulls(source) : std::string(source), refuse_repeats);
  } catch (const json::parse_error& error) {
    const auto place = error.byte > source.size()
                           ? "it ends too early"
                           : "it goes wrong at byte " + std::to_string(error.byte);
    throw BadLine(line, "this line is not a whole JSON object: " + place);
  } catch (const json::out_of_range&) {
    throw BadLine(line, "a number is too large");
  }
  if (!object.is_object()) throw BadLine(line, "this line is not a JSON object");
  return object;
}

std::string scalar_text(const json& object, const std::string& key, size_t line) {
  const auto& value = object.at(key);
  if (value.is_string()) return value.get<std::string>();
  if (value.is_null()) throw BadLine(line, quote(key) + " is null or NaN");
  if (value.is_structured()) {
    throw BadLine(line, quote(key) + " is an " + value.type_name() +
                            ", not a single value; this trains on one text and one label, not on a "
                            "multi-label task");
  }
  if (value.is_number_float() && std::abs(value.get<double>()) >= 0x1p53) {
    throw BadLine(line,
                  quote(key) + " is a number too large to read exactly; put quotes around it");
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
