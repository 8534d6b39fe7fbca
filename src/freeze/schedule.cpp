#include <cmath>

#include <thaw/freeze/schedule.h>

#include "core/messages.h"
#include "freeze/rules.h"

namespace thaw {
namespace {

using detail::concat;
using detail::GradualRule;
using detail::PlateauRule;
using detail::quote;

// Each of these returns what is wrong with a rule, or nothing.

std::string fault_of(const FreezeRule& rule) {
  const std::string name = quote(rule.select.text());
  int64_t previous_end = -1;
  for (const auto& [begin, end] : rule.windows) {
    if (begin < 0) return concat(name, " has the negative step ", begin, ".");
    if (end <= begin) {
      return concat(name, " has a window from step ", begin, " to step ", end,
                    ", which must end after it begins.");
    }
    if (begin <= previous_end) {
      return concat(name, " has a window from step ", begin,
                    ", which must begin after the one before it has ended.");
    }
    previous_end = end;
  }
  return {};
}

std::string fault_of(const GradualRule& rule) {
  const std::string name = quote(rule.layers.text());
  const auto& [every, start, group_size] = rule.options;
  if (every < 1) return concat(name, " has every = ", every, ", which must be at least 1.");
  if (start.value_or(0) < 0) return concat(name, " starts at the negative step ", *start, ".");
  if (group_size < 1) {
    return concat(name, " has group_size = ", group_size, ", which must be at least 1.");
  }
  return {};
}

std::string fault_of(const PlateauRule& rule) {
  const auto& options = rule.options;
  if (rule.phases.empty()) return "on_plateau needs at least one phase.";
  if (options.patience < 1) {
    return concat("on_plateau has patience = ", options.patience, ", which must be at least 1.");
  }
  if (!std::isfinite(options.min_delta) || options.min_delta < 0) {
    return concat("on_plateau has min_delta = ", options.min_delta,
                  ", which must be finite and not negative.");
  }
  return {};
}

}  // namespace

bool detail::ScheduleRules::covers(std::string_view path) const {
  const auto names_it = [&](const Selector& selector) { return selector.covers(path); };
  return std::ranges::any_of(list, [&](const ScheduleRule& rule) {
    if (const auto* plain = std::get_if<FreezeRule>(&rule)) return names_it(plain->select);
    if (const auto* gradual = std::get_if<GradualRule>(&rule)) return names_it(gradual->layers);
    return std::ranges::any_of(std::get<PlateauRule>(rule).phases, names_it);
  });
}

FreezeRule::FreezeRule(Selector select, int64_t unfreeze_at) : select(std::move(select)) {
  if (unfreeze_at != never) windows.push_back({unfreeze_at, never});
}

FreezeRule::FreezeRule(Selector select, std::vector<StepWindow> windows)
    : select(std::move(select)), windows(std::move(windows)) {}

FreezeSchedule::FreezeSchedule() : rules_(std::make_shared<detail::ScheduleRules>()) {}

FreezeSchedule::FreezeSchedule(std::string_view caller, detail::ScheduleRules rules) {
  int plateaus = 0;
  for (size_t i = 0; i < rules.list.size(); ++i) {
    const auto& rule = rules.list[i];
    std::string fault = std::visit([](const auto& kind) { return fault_of(kind); }, rule);
    const auto* plain = std::get_if<FreezeRule>(&rule);
    if (plain != nullptr && plain->select.text() == "*" && rules.list.size() > 1) {
      fault = R"("*" means everything and must stand alone. To make exceptions, start from "**".)";
    }
    if (std::holds_alternative<PlateauRule>(rule) && ++plateaus > 1) {
      fault = "a schedule can have only one on_plateau rule.";
    }
    if (!fault.empty()) detail::fail(caller, "rule ", i + 1, ": ", fault);
  }
  rules_ = std::make_shared<detail::ScheduleRules>(std::move(rules));
}

FreezeSchedule FreezeSchedule::unfreeze_at(const std::vector<FreezeRule>& rules) {
  detail::ScheduleRules all;
  all.list.assign(rules.begin(), rules.end());
  return {"FreezeSchedule::unfreeze_at", std::move(all)};
}

FreezeSchedule FreezeSchedule::top_down(const Selector& layers, const GradualOptions& options) {
  return {"FreezeSchedule::top_down", {.list = {GradualRule{layers, true, options}}}};
}

FreezeSchedule FreezeSchedule::bottom_up(const Selector& layers, const GradualOptions& options) {
  return {"FreezeSchedule::bottom_up", {.list = {GradualRule{layers, false, options}}}};
}

FreezeSchedule FreezeSchedule::on_plateau(const std::vector<Selector>& phases,
                                          const PlateauOptions& options) {
  return {"FreezeSchedule::on_plateau", {.list = {PlateauRule{phases, options}}}};
}

FreezeSchedule FreezeSchedule::operator+(const FreezeSchedule& later) const {
  detail::ScheduleRules all = *rules_;
  all.list.insert(all.list.end(), later.rules_->list.begin(), later.rules_->list.end());
  return {"FreezeSchedule", std::move(all)};
}

}  // namespace thaw
