#include "table/labels.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "table/conll.h"
#include "table/unicode.h"
#include "table/values.h"

namespace finetune {

namespace {

bool is_among(std::string_view text, std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, fold_case(text)) > 0;
}

/// Refuses labels that would each become a class, though nobody meant them as one. `classes` are in
/// the order of the file.
class LabelChecks {
 public:
  LabelChecks(const Table& table, const std::vector<Class>& classes)
      : table_(table), classes_(classes) {}

  /// What spreadsheets and data frames write for no value. Some of it can also be a name.
  void missing_values() const {
    std::vector<size_t> sizes(classes_.size());
    std::ranges::transform(classes_, sizes.begin(), &Class::examples);
    std::ranges::sort(sizes);
    const size_t usual = sizes[sizes.size() / 2];
    for (const Class& each : classes_) {
      const bool is_rare = each.examples == 1 || 10 * each.examples < usual;
      if (is_among(each.name, {"nan", "-nan", "<na>", "\\n", "#n/a", "#na", "#value!", "#ref!",
                               "#div/0!", "#name?", "#num!", "#null!", "#error!"}) ||
          (is_rare && each.name.size() > 2 &&
           each.name.find_first_not_of("-:") == std::string::npos) ||
          (is_rare && is_among(each.name, {"n/a", "na", "nat", "null", "none", "nil", "undefined",
                                           "-", "--", "?"}))) {
        refuse(each, "stands for a missing value; label or remove the row, or rename the class");
      }
    }
  }

  void total_row() const {
    const Example& last = table_.examples.back();
    const bool is_alone = has_last_label_alone();
    const auto numbers = std::ranges::count_if(
        classes_, [](const Class& each) { return as_number(each.name).has_value(); });
    const bool others_repeat = 2 * classes_.size() <= table_.examples.size();
    const std::string& label = last.labels.empty() ? last.label : last.labels.back();
    if ((is_total(last.text) && as_number(label)) ||
        (is_alone && as_number(last.text) && (is_total(label) || others_repeat)) ||
        (is_alone && others_repeat && as_number(label) && numbers == 1)) {
      throw DataError(table_.file, last.line,
                      "the last row, " + quote(last.text) + " with the label " + quote(label) +
                          ", looks like a total and not an example; remove it");
    }
  }

  void cut_off() const {
    const Class& own = classes_.back();
    for (const Class& other : classes_) {
      if (has_last_label_alone() && &other != &own && other.name.starts_with(own.name) &&
          (other.examples > 1 || !table_.ends_in_line_break)) {
        refuse(own, "occurs only on the last line, and is the start of " + quote(other.name) +
                        "; the file seems to be cut off");
      }
    }
  }

  /// Many numbers that are not a count of classes.
  void scores() const {
    constexpr size_t most_grades = 21;
    std::vector<long double> values;
    for (const Class& each : classes_) {
      std::string name = each.name;
      std::ranges::replace(name, ',', '.');
      if (const auto value = as_number(name)) values.push_back(*value);
    }
    if (values.size() < classes_.size() || values.size() < 5) return;
    if (are_lists_of_numbers(table_.examples)) return;
    const bool are_whole = std::ranges::all_of(values, [](auto x) { return x == std::floor(x); });
    const auto [low, high] = std::ranges::minmax(values);
    const bool seldom_repeat = 2 * values.size() > table_.examples.size();
    const bool are_many = values.size() > most_grades;
    if (are_whole ? are_many && seldom_repeat && high - low > 2.0L * values.size()
                  : are_many || seldom_repeat) {
      throw DataError(table_.file, classes_[0].line,
                      "the " + std::to_string(table_.examples.size()) + " rows have " +
                          std::to_string(values.size()) + " different numbers as labels, such as " +
                          quote(classes_[0].name) +
                          ". That is regression: pass --task regress, or choose another "
                          "--label-column");
    }
  }

  /// Labels that are lists of other labels. The levels of a hierarchy keep their places.
  void lists() const {
    std::map<std::string_view, std::vector<size_t>> places;
    for (const Class& each : classes_) {
      for (size_t place = 0; const auto part : list_items(each.name))
        places[part].push_back(place++);
    }
    for (const Class& each : classes_) {
      const auto items = list_items(each.name);
      const auto recurs = [&](std::string_view item) { return places[item].size() > 1; };
      const auto moves = [&](std::string_view item) {
        return std::ranges::min(places[item]) != std::ranges::max(places[item]);
      };
      if (items.size() > 1 && std::ranges::all_of(items, recurs) &&
          std::ranges::any_of(items, moves)) {
        refuse(each, "is a list of labels. Pass --task multi-label, or rename the class");
      }
    }
  }

  void spellings() const {
    std::map<std::string, const Class*> cases;
    std::map<std::string, const Class*> looks;
    std::map<long double, const Class*> numbers;
    for (const Class& each : classes_) {
      const auto check = [&](const Class* first, const std::string& relation) {
        if (first == &each) return;
        refuse(each, relation + quote(first->name) + " on line " + std::to_string(first->line) +
                         "; spell them alike, or give them different names");
      };
      check(cases.emplace(fold_case(visible_form(each.name)), &each).first->second,
            "differs only in case from ");
      check(looks.emplace(loose_form(each.name), &each).first->second,
            "differs only in its form from ");
      auto number = as_number(each.name);
      if (is_among(each.name, {"true", "false"})) number = is_among(each.name, {"true"}) ? 1 : 0;
      if (number) check(numbers.emplace(*number, &each).first->second, "is the same number as ");
    }
  }

  /// A spreadsheet with decimal commas reads the list 3,4 as a number, and may save it as 3.4.
  void lists_made_numbers() const {
    std::set<std::string_view> names;
    for (const Class& each : classes_) names.insert(each.name);
    for (const Class& each : classes_) {
      const std::string_view name = each.name;
      const size_t point = name.find('.');
      if (as_number(name) && point < name.size() && names.contains(name.substr(0, point)) &&
          names.contains(name.substr(point + 1))) {
        refuse(each,
               "is a decimal among whole numbers; join labels by commas, or pass --task regress");
      }
    }
  }

  /// Parts of speech are often punctuation, so only the tags of entities have a form to keep to.
  void tags() const {
    const auto of_entities = std::ranges::count_if(classes_, is_entity_tag, &Class::name);
    if (2 * of_entities < std::ssize(classes_)) return;
    for (const Class& each : classes_) {
      if (each.name == "O" || is_entity_tag(each.name)) continue;
      refuse(each, "is neither \"O\", the letter, nor like the other tags, such as " +
                       quote(std::ranges::find_if(classes_, is_entity_tag, &Class::name)->name));
    }
    spellings();
    cut_off();
  }

 private:
  bool has_last_label_alone() const {
    const Class& own = classes_.back();
    const Example& last = table_.examples.back();
    return own.line >= last.line && own.examples == 1 &&
           own.name == (last.labels.empty() ? last.label : last.labels.back());
  }

  /// Of "a,b", and of "['a', 'b']" as a data frame writes a list.
  static std::vector<std::string_view> list_items(std::string_view label) {
    constexpr std::string_view around = " []()'\"";
    std::vector<std::string_view> items;
    for (size_t begin = 0; begin < label.size();) {
      const size_t end = std::min(label.find_first_of(",;|", begin), label.size());
      auto item = label.substr(begin, end - begin);
      item.remove_prefix(std::min(item.find_first_not_of(around), item.size()));
      if (!item.empty()) items.push_back(item.substr(0, item.find_last_not_of(around) + 1));
      begin = end + 1;
    }
    return items;
  }

  [[noreturn]] void refuse(const Class& each, const std::string& cause) const {
    throw DataError(table_.file, each.line, "the label " + quote(each.name) + " " + cause);
  }

  const Table& table_;
  const std::vector<Class>& classes_;
};

/// So that the labels 0 to 11 are the classes 0 to 11.
std::pair<size_t, std::string_view> label_order(const Class& each) {
  const bool is_whole = each.name.find_first_not_of("0123456789") == std::string::npos;
  return {is_whole ? each.name.size() : SIZE_MAX, each.name};
}

}  // namespace

Classes::Classes(const Table& table) {
  std::unordered_map<std::string_view, size_t> by_spelling;
  std::unordered_map<std::string, size_t> by_look;
  const auto count = [&](const std::string& label, size_t line) {
    const auto [spelling, is_new] = by_spelling.try_emplace(label);
    if (is_new) {
      const std::string look = visible_form(label);
      if (look.empty()) throw DataError(table.file, line, "the label is empty");
      spelling->second = by_look.try_emplace(look, classes_.size()).first->second;
      if (spelling->second == classes_.size()) classes_.push_back({label, 0, line});
      if (label == look) classes_[spelling->second].name = label;
    }
    ++classes_[spelling->second].examples;
  };
  for (const Example& example : table.examples) {
    if (table.task == TaskKind::classify) count(example.label, example.line);
    for (size_t i = 0; i < example.labels.size(); ++i) {
      count(example.labels[i], example.line + (table.format == Format::conll ? i : 0));
    }
  }
  if (classes_.empty()) throw DataError(table.file, 0, "no row has a label");
  const LabelChecks check(table, classes_);
  if (table.task == TaskKind::tokens) {
    check.tags();
  } else {
    check.missing_values();
    check.scores();
    table.task == TaskKind::classify ? check.lists() : check.lists_made_numbers();
    check.spellings();
    check.total_row();
    check.cut_off();
  }
  if (classes_.size() < 2) {
    throw DataError(
        table.file, 0,
        (table.task == TaskKind::classify ? "every row has the label " : "the only label is ") +
            quote(classes_[0].name) + ", and a classifier needs two");
  }
  std::ranges::sort(classes_, {}, label_order);
  for (const auto& each : classes_) by_look_.emplace(visible_form(each.name), by_look_.size());
}

std::optional<int64_t> Classes::find(const std::string& label) const {
  auto found = by_look_.find(label);
  if (found == by_look_.end()) found = by_look_.find(visible_form(label));
  return found == by_look_.end() ? std::nullopt : std::optional(found->second);
}

int64_t Classes::id_of(const std::string& label, const Table& table, size_t line) const {
  if (const auto id = find(label)) return *id;
  throw DataError(table.file, line, "the label " + quote(label) + " is not in the training file");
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
