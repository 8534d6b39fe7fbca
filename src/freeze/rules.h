// What a FreezeSchedule holds.
#pragma once

#include <variant>
#include <vector>

#include <thaw/freeze/schedule.h>

namespace thaw::detail {

struct GradualRule {
  Selector layers;
  bool top_down = true;
  GradualOptions options;
  /// An AutoFreezer decides when the layers train. No FreezeSchedule holds such a rule.
  bool is_automatic = false;
};

struct PlateauRule {
  std::vector<Selector> phases;
  PlateauOptions options;
};

using ScheduleRule = std::variant<FreezeRule, GradualRule, PlateauRule>;

struct ScheduleRules {
  /// Whether any rule names this module or parameter.
  bool covers(std::string_view path) const;

  std::vector<ScheduleRule> list;
};

}  // namespace thaw::detail
