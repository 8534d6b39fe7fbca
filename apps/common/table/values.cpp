#include "table/values.h"

#include <algorithm>
#include <cfloat>
#include <charconv>
#include <cmath>
#include <set>
#include <span>
#include <unordered_set>
#include <utility>

#include <nlohmann/json.hpp>

#include "table/formats.h"
#include "table/unicode.h"

namespace finetune {

namespace {

bool is_digits(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
}

bool is_bracketed(std::string_view cell) {
  return cell.size() >= 2 && ((cell.front() == '[' && cell.back() == ']') ||
                              (cell.front() == '{' && cell.back() == '}'));
}

std::optional<std::vector<std::string>> as_json_strings(std::string_view cell) {
  // Only JSON's escapes need its parser.
  if (cell.find('\\') == std::string_view::npos) return std::nullopt;
  const auto list = nlohmann::json::parse(cell, nullptr, /*allow_exceptions=*/false);
  if (!list.is_array() || !std::ranges::all_of(list, &nlohmann::json::is_string)) return {};
  return list.get<std::vector<std::string>>();
}

/// NumPy leaves out the commas.
std::vector<std::string> bracketed_items(std::string_view rest) {
  const bool are_numbers = rest.find_first_not_of("0123456789. \n") == std::string_view::npos;
  std::vector<std::string> items;
  while (!(rest = trim(rest)).empty()) {
    const bool is_quoted = rest[0] == '\'' || rest[0] == '"';
    const size_t end =
        std::min(is_quoted ? rest.find(rest[0], 1) : rest.find_first_of(are_numbers ? " \n" : ","),
                 rest.size());
    items.emplace_back(rest.substr(0, end).substr(is_quoted ? 1 : 0));
    rest.remove_prefix(std::min(end + 1, rest.size()));
  }
  return items;
}

/// "1,234" is a thousand in one country and a little over one in another.
bool may_group_thousands(std::string_view text, char mark) {
  if (text.starts_with('-') || text.starts_with('+')) text.remove_prefix(1);
  const size_t place = text.find(mark);
  return place >= 1 && place <= 3 && text[0] != '0' && text.size() == place + 4;
}

std::optional<long double> as_score(std::string text) {
  constexpr std::string_view minus = "\u2212";
  if (text.starts_with(minus)) text.replace(0, minus.size(), "-");
  std::ranges::replace(text, ',', '.');
  return as_number(text);
}

[[noreturn]] void refuse_score(const Example& bad, const std::vector<Example>& examples) {
  const auto is_score = [](const Example& each) { return as_score(each.label).has_value(); };
  const auto is_list = [](const Example& each) {
    return is_bracketed(each.label) || split_labels(each.label).size() > 1;
  };
  const auto has_digit = [](const Example& each) {
    return each.label.find_first_of("0123456789") <= 1;
  };
  const auto is_most = [&](const auto& test) {
    return 2 * std::ranges::count_if(examples, test) > std::ssize(examples);
  };
  const auto start = "the score " + quote(bad.label) + " is not a number";
  if (is_most(is_score) || (is_most(has_digit) && !is_bracketed(bad.label))) {
    throw BadLine(bad.line, start,
                  "; write it with digits alone, such as 1234.5, or remove the row");
  }
  throw BadLine(bad.line, start, ". This looks like data for --task ",
                std::ranges::any_of(examples, is_list) ? "multi-label" : "classify",
                "; otherwise choose another --label-column");
}

/// A column has one decimal mark, and some value must show that a comma is it.
void check_decimal_marks(const std::vector<Example>& examples) {
  const auto first_with = [&](char mark) {
    return std::ranges::find_if(
        examples, [&](const Example& each) { return each.label.find(mark) != std::string::npos; });
  };
  const auto comma = first_with(','), point = first_with('.');
  if (comma == examples.end()) return;
  if (point != examples.end()) {
    throw BadLine(comma->line, "the score ", quote(comma->label), " has a comma, and ",
                  quote(point->label), " on line ", point->line,
                  " a point; write all with one decimal mark, and none between the thousands");
  }
  const auto shows_decimals = [](const Example& each) {
    return each.label.find(',') != std::string::npos && !may_group_thousands(each.label, ',');
  };
  if (std::ranges::none_of(examples, shows_decimals)) {
    throw BadLine(comma->line, "the comma in ", quote(comma->label),
                  " could mark decimals or thousands; write a point, or nothing");
  }
}

/// Lists such as [0, 1, 0, 1] have a flag for each class, where others have the classes' numbers.
bool are_flags(const std::vector<Example>& examples) {
  const size_t width = examples.front().labels.size();
  bool repeats = false;
  for (const Example& example : examples) {
    size_t ones = 0;
    for (const std::string& item : example.labels) {
      if (item != "0" && item != "1") return false;
      ones += item == "1" ? 1 : 0;
    }
    if (example.labels.size() != width) return false;
    repeats = repeats || ones > 1 || width - ones > 1;
  }
  return repeats;
}

}  // namespace

std::optional<long double> as_number(std::string_view text) {
  long double value = 0;
  if (text.starts_with('+')) text.remove_prefix(1);
  const char* last = text.data() + text.size();
  const auto [end, error] = std::from_chars(std::to_address(text.begin()), last, value);
  if (error != std::errc() || end != last || !std::isfinite(value)) return std::nullopt;
  return value;
}

std::vector<std::string> split_labels(std::string_view cell) {
  std::vector<std::string> items;
  if (auto strings = is_bracketed(cell) ? as_json_strings(cell) : std::nullopt) {
    items = std::move(*strings);
  } else if (is_bracketed(cell)) {
    items = bracketed_items(cell.substr(1, cell.size() - 2));
  } else {
    for (size_t begin = 0, end = 0; begin < cell.size(); begin = end + 1) {
      end = std::min(cell.find_first_of(",;|\n", begin), cell.size());
      items.emplace_back(cell.substr(begin, end - begin));
    }
  }
  for (std::string& item : items) item = compose_accents(trim(item));
  std::erase(items, "");
  return items;
}

bool is_total(std::string_view text) {
  constexpr std::string_view words[] = {"total", "totals", "grand total", "sum", "count", "rows"};
  if (text.ends_with(':')) text.remove_suffix(1);
  return std::ranges::count(words, fold_case(text)) > 0;
}

bool are_lists_of_numbers(const std::vector<Example>& examples) {
  std::unordered_set<std::string_view> alone, seconds;
  size_t single = 0;
  for (const Example& example : examples) {
    if (!is_digits(example.label)) continue;
    alone.insert(example.label);
    ++single;
  }
  for (const Example& example : examples) {
    const std::string_view label = example.label;
    const size_t comma = label.find(',');
    if (comma == std::string_view::npos) continue;
    if (label.find(',', comma + 1) != std::string_view::npos) continue;
    if (!alone.contains(label.substr(0, comma)) || !alone.contains(label.substr(comma + 1))) {
      return false;
    }
    seconds.insert(label.substr(comma + 1));
  }
  return 2 * single > examples.size() && seconds.size() > 1;
}

void take_scores(std::vector<Example>& examples) {
  if (are_lists_of_numbers(examples)) {
    const auto list = std::ranges::find_if(
        examples, [](const Example& each) { return each.label.find(',') != std::string::npos; });
    throw BadLine(list->line, quote(list->label), " is a list of labels that other rows have ",
                  "alone. This looks like data for --task multi-label; if it is a score, write a ",
                  "point for the comma");
  }
  for (Example& example : examples) {
    const auto score = as_score(example.label);
    if (!score) refuse_score(example, examples);
    if (std::abs(*score) > FLT_MAX) {
      throw BadLine(example.line, "the score ", quote(example.label), " is too large for float32");
    }
    example.score = static_cast<double>(*score);
  }
  check_decimal_marks(examples);

  const Example& last = examples.back();
  const auto others = std::span(examples).first(examples.size() - 1);
  const auto is_lower = [&](const Example& each) { return each.score < last.score; };
  const auto has_number = [](const Example& each) { return as_number(each.text).has_value(); };
  long double sum = 0;
  for (const Example& each : others) sum += each.score;
  const bool is_sum = others.size() > 4 && std::ranges::all_of(others, is_lower) &&
                      std::abs(sum - last.score) < 1e-3 * std::abs(sum);
  if (is_total(last.text) || is_sum ||
      (others.size() > 4 && has_number(last) && std::ranges::none_of(others, has_number))) {
    throw BadLine(last.line, "the last row, ", quote(last.text), " with the score ",
                  quote(last.label), ", looks like a total and not an example; remove it");
  }
  for (Example& example : examples) example.label = {};
}

void take_label_lists(std::vector<Example>& examples) {
  for (Example& example : examples) {
    if (example.label.empty()) continue;
    if (example.label.starts_with('[') && example.label.find(']') == std::string::npos) {
      throw BadLine(example.line, "the list ", quote(example.label), " is never closed");
    }
    example.labels = split_labels(std::exchange(example.label, {}));
  }
  // Data frames write the flag 1 as 1.0, and NumPy as "1.".
  for (Example& example : examples) {
    for (std::string& item : example.labels) {
      if (item == "0." || item == "1." || item == "0.0" || item == "1.0") item.resize(1);
    }
  }
  const bool flags = are_flags(examples);
  for (Example& example : examples) {
    std::vector<std::string> labels;
    std::set<std::string_view> seen;
    for (size_t place = 0; place < example.labels.size(); ++place) {
      const std::string& item = example.labels[place];
      if (flags ? item == "1" : seen.insert(item).second) {
        labels.push_back(flags ? std::to_string(place) : item);
      }
    }
    example.labels = std::move(labels);
  }
}

}  // namespace finetune
