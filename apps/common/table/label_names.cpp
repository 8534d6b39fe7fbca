#include "table/label_names.h"

#include <charconv>
#include <unordered_set>
#include <utility>

#include "table/formats.h"
#include "table/unicode.h"
#include "table/values.h"

namespace finetune {

std::vector<std::string> read_label_names(const std::string& given) {
  std::vector<std::string> names;
  std::error_code unknown;
  if (std::filesystem::exists(given, unknown) || given.find(',') == std::string::npos) {
    const Table file = read_table(given, {.task = TaskKind::causal_lm, .plain_text = true});
    std::string_view text = trim(file.examples.front().text);
    if (text.starts_with('[') || text.find('\n') == std::string_view::npos) {
      names = split_labels(std::exchange(text, {}));
    }
    while (!text.empty()) {
      names.push_back(compose_accents(trim(take_line(text))));
      if (names.back().empty()) throw DataError(given, names.size(), "this line has no name");
    }
  } else {
    names = split_labels(given);
  }
  std::unordered_set<std::string_view> seen;
  for (const std::string& name : names) {
    if (!seen.insert(name).second) throw DataError(given, 0, quote(name) + " comes twice");
  }
  if (names.size() < 2) throw DataError(given, 0, "there must be two names or more");
  return names;
}

void apply_label_names(std::vector<Example>& examples, const std::vector<std::string>& names) {
  if (names.empty()) return;
  const std::unordered_set<std::string_view> known(names.begin(), names.end());
  const auto rename = [&](std::string& label, size_t line) {
    size_t number = 0;
    const char* last = label.data() + label.size();
    const auto [end, error] = std::from_chars(label.data(), last, number);
    if (error == std::errc() && end == last && number < names.size()) {
      label = names[number];
    } else if (!known.contains(label)) {
      throw BadLine(line, "the label ", quote(label), " is not among --label-names, nor a number ",
                    "from 0 to ", names.size() - 1);
    }
  };
  for (Example& example : examples) {
    if (!example.label.empty()) rename(example.label, example.line);
    for (std::string& label : example.labels) rename(label, example.line);
  }
}

}  // namespace finetune
