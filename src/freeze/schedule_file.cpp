// FreezeSchedule to and from JSON. docs/freezing.md describes the format.
#include <algorithm>
#include <cmath>

#include <thaw/freeze/schedule.h>

#include "core/files.h"
#include "core/json.h"
#include "core/messages.h"
#include "freeze/rules.h"

namespace thaw {
namespace {

using detail::concat;
using detail::GradualRule;
using detail::Json;
using detail::PlateauRule;
using detail::quote;
using OrderedJson = nlohmann::ordered_json;

constexpr int64_t schedule_version = 1;
constexpr size_t max_schedule_bytes = 1'000'000;

/// A value in the file, with the words that lead a reader to it. `caller` ends with the file's
/// name.
class ScheduleField {
 public:
  ScheduleField(std::string_view caller, const Json& value, std::string place)
      : caller_(caller), value_(&value), place_(std::move(place)) {}

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    detail::fail(caller_, place_.empty() ? "the schedule" : place_, " ", parts...);
  }

  void expect(bool holds, std::string_view what) const {
    if (holds) return;
    const std::string found = value_->is_string()       ? quote(value_->get<std::string>())
                              : value_->is_structured() ? concat("an ", value_->type_name())
                                                        : value_->dump();
    refuse("must be ", what, ", not ", found, ".");
  }

  bool has(const char* key) const {
    expect(value_->is_object(), "an object in braces");
    return value_->contains(key);
  }

  void allow_only(const std::vector<std::string>& keys) const {
    for (const auto& item : value_->items()) {
      if (std::ranges::find(keys, item.key()) == keys.end()) {
        refuse("cannot have the key ", quote(item.key()), ".", detail::suggest(item.key(), keys));
      }
    }
  }

  ScheduleField operator[](const char* key) const {
    if (!has(key)) refuse("needs the key ", quote(key), ".");
    return {caller_, value_->at(key),
            place_.empty() ? quote(key) : concat(quote(key), " of ", place_)};
  }

  /// Each is called `noun` and its number.
  std::vector<ScheduleField> items(std::string_view noun) const {
    expect(value_->is_array(), "a list in square brackets");
    std::vector<ScheduleField> fields;
    for (const auto& item : *value_) {
      fields.emplace_back(caller_, item, concat(noun, " ", fields.size() + 1, " of ", place_));
    }
    return fields;
  }

  ScheduleField called(std::string place) const { return {caller_, *value_, std::move(place)}; }

  /// 1e3 and 100.0 are whole numbers too.
  int64_t integer(std::string_view what = "a whole number") const {
    expect(value_->is_number(), what);
    if (value_->is_number_float()) {
      const auto number = value_->get<double>();
      expect(number == std::trunc(number) && std::abs(number) < 0x1p63, what);
    } else if (value_->is_number_unsigned()) {
      expect(value_->get<uint64_t>() <= static_cast<uint64_t>(never), what);
    }
    return value_->get<int64_t>();
  }

  int64_t step() const { return *value_ == "never" ? never : integer(R"(a step or "never")"); }

  double number() const {
    expect(value_->is_number(), "a number");
    return value_->get<double>();
  }

  bool boolean() const {
    expect(value_->is_boolean(), "true or false");
    return value_->get<bool>();
  }

  Selector selector() const {
    expect(value_->is_string(), "a selector in quotes");
    try {
      return value_->get<std::string>();
    } catch (const Error& error) {
      refuse("is not a selector: ", error.cause());
    }
  }

 private:
  std::string_view caller_;
  const Json* value_;
  std::string place_;
};

FreezeRule read_plain_rule(const ScheduleField& rule) {
  rule.allow_only({"select", "unfreeze_at", "windows"});
  if (rule.has("unfreeze_at") == rule.has("windows")) {
    rule.refuse(R"(needs either "unfreeze_at" or "windows".)");
  }
  if (rule.has("unfreeze_at")) return {rule["select"].selector(), rule["unfreeze_at"].step()};
  std::vector<StepWindow> windows;
  for (const auto& window : rule["windows"].items("window")) {
    const auto ends = window.items("step");
    if (ends.size() != 2) window.refuse("must hold two steps, as in [100, 200].");
    windows.push_back({ends[0].integer(), ends[1].step()});
  }
  return {rule["select"].selector(), std::move(windows)};
}

GradualRule read_gradual_rule(const ScheduleField& rule) {
  const bool top_down = rule.has("top_down");
  const char* key = top_down ? "top_down" : "bottom_up";
  rule.allow_only({key, "every", "start", "group_size"});
  GradualOptions options;
  if (rule.has("every")) options.every = rule["every"].integer();
  if (rule.has("start")) options.start = rule["start"].integer();
  if (rule.has("group_size")) options.group_size = rule["group_size"].integer();
  return {rule[key].selector(), top_down, options};
}

PlateauRule read_plateau_rule(const ScheduleField& rule) {
  rule.allow_only({"on_plateau", "patience", "min_delta", "maximize"});
  PlateauRule plateau;
  for (const auto& phase : rule["on_plateau"].items("phase")) {
    plateau.phases.push_back(phase.selector());
  }
  if (rule.has("patience")) plateau.options.patience = rule["patience"].integer();
  if (rule.has("min_delta")) plateau.options.min_delta = rule["min_delta"].number();
  if (rule.has("maximize")) plateau.options.maximize = rule["maximize"].boolean();
  return plateau;
}

detail::ScheduleRule read_rule(const ScheduleField& rule) {
  if (rule.has("select")) return read_plain_rule(rule);
  if (rule.has("top_down") || rule.has("bottom_up")) return read_gradual_rule(rule);
  if (rule.has("on_plateau")) return read_plateau_rule(rule);
  rule.refuse(R"(needs one of the keys "select", "top_down", "bottom_up" and "on_plateau".)");
}

detail::ScheduleRules read_rules(std::string_view caller, const Json& json) {
  const ScheduleField file(caller, json, "");
  if (file.has("version") && file["version"].integer() != schedule_version) {
    file.refuse("has format version ", file["version"].integer(), ", and this thaw reads version ",
                schedule_version, ".");
  }
  file.allow_only({"version", "rules"});
  detail::ScheduleRules rules;
  for (const auto& rule : file["rules"].items("rule")) {
    rules.list.push_back(read_rule(rule.called(concat("rule ", rules.list.size() + 1))));
  }
  return rules;
}

OrderedJson step_json(int64_t step) {
  return step == never ? OrderedJson("never") : OrderedJson(step);
}

OrderedJson rule_json(const FreezeRule& rule) {
  OrderedJson json = {{"select", rule.select.text()}};
  if (rule.windows.empty() || rule.windows.front().end == never) {
    json["unfreeze_at"] = step_json(rule.windows.empty() ? never : rule.windows.front().begin);
    return json;
  }
  for (const auto& [begin, end] : rule.windows) {
    json["windows"].push_back(OrderedJson::array({begin, step_json(end)}));
  }
  return json;
}

OrderedJson rule_json(const GradualRule& rule) {
  return {{rule.top_down ? "top_down" : "bottom_up", rule.layers.text()},
          {"every", rule.options.every},
          {"start", rule.options.start.value_or(rule.options.every)},
          {"group_size", rule.options.group_size}};
}

OrderedJson rule_json(const PlateauRule& rule) {
  auto phases = OrderedJson::array();
  for (const auto& phase : rule.phases) phases.push_back(phase.text());
  return {{"on_plateau", phases},
          {"patience", rule.options.patience},
          {"min_delta", rule.options.min_delta},
          {"maximize", rule.options.maximize}};
}

}  // namespace

FreezeSchedule FreezeSchedule::read(const std::filesystem::path& path) {
  constexpr std::string_view caller = "FreezeSchedule::read";
  const Json json = detail::read_json(caller, path, max_schedule_bytes);
  const std::string in_file = concat(caller, ": ", path);
  return {in_file, read_rules(in_file, json)};
}

FreezeSchedule FreezeSchedule::from_json(std::string_view text) {
  constexpr std::string_view caller = "FreezeSchedule::from_json";
  if (text.size() > max_schedule_bytes) {
    detail::fail(caller, "the text has ", text.size(), " bytes, and the limit is ",
                 max_schedule_bytes, ".");
  }
  return {caller, read_rules(caller, detail::parse_json(caller, std::string(text), "the text"))};
}

std::string FreezeSchedule::to_json() const {
  std::string text = concat("{\n  \"version\": ", schedule_version, ",\n  \"rules\": [");
  const char* separator = "\n    ";
  for (const auto& rule : rules_->list) {
    const auto json = std::visit([](const auto& kind) { return rule_json(kind); }, rule);
    try {
      text += std::exchange(separator, ",\n    ") + json.dump();
    } catch (const OrderedJson::type_error&) {
      detail::fail("FreezeSchedule::to_json", "a selector holds text that is not UTF-8.");
    }
  }
  return text + "\n  ]\n}\n";
}

void FreezeSchedule::write(const std::filesystem::path& path) const {
  detail::write_file("FreezeSchedule::write", path, to_json());
}

}  // namespace thaw
