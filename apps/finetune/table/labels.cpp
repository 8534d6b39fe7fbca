#include "table/labels.h"

#include <algorithm>
#include <map>

#include "table/label_checks.h"
#include "table/unicode.h"

namespace finetune {

namespace {

/// So that the labels 0 to 11 are the classes 0 to 11.
std::pair<size_t, std::string_view> label_order(const Class& each) {
  const bool is_whole = each.name.find_first_not_of("0123456789") == std::string::npos;
  return {is_whole ? each.name.size() : SIZE_MAX, each.name};
}

}  // namespace

Classes::Classes(const Table& table) {
  std::unordered_map<std::string_view, size_t> by_spelling;
  std::unordered_map<std::string, size_t> by_look;
  for (const auto& [_, label, line] : table.examples) {
    const auto [spelling, is_new] = by_spelling.try_emplace(label);
    if (is_new) {
      const std::string look = visible_form(label);
      if (look.empty()) throw DataError(table.file, line, "the label is empty");
      spelling->second = by_look.try_emplace(look, classes_.size()).first->second;
      if (spelling->second == classes_.size()) classes_.push_back({label, 0, line});
      if (label == look) classes_[spelling->second].name = label;
    }
    ++classes_[spelling->second].examples;
  }
  check_labels(table, classes_);
  std::ranges::sort(classes_, {}, label_order);
  for (const auto& each : classes_) by_look_.emplace(visible_form(each.name), by_look_.size());
}

std::optional<int64_t> Classes::find(const std::string& label) const {
  auto found = by_look_.find(label);
  if (found == by_look_.end()) found = by_look_.find(visible_form(label));
  return found == by_look_.end() ? std::nullopt : std::optional(found->second);
}

std::string Classes::describe_rare() const {
  constexpr size_t few = 3;
  constexpr size_t max_listed = 10;
  std::string list;
  size_t count = 0;
  for (const auto& [name, examples, line] : classes_) {
    if (examples > few || ++count > max_listed) continue;
    list += (list.empty() ? "" : ", ") + quote(name) + " (" + std::to_string(examples) +
            (examples == 1 ? " row, line " : " rows, from line ") + std::to_string(line) + ")";
  }
  if (count > max_listed) list += " and " + std::to_string(count - max_listed) + " more";
  return list.empty() ? "" : "rare labels: " + list;
}

}  // namespace finetune
