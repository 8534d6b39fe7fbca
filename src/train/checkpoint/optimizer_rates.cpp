#include "train/checkpoint/optimizer_rates.h"

#include <cmath>
#include <set>
#include <unordered_map>

#include "core/identity.h"
#include "core/json.h"
#include "core/messages.h"
#include "train/optim/rate_history.h"

namespace thaw::detail {
namespace {

using GroupNames = std::set<std::string>;
/// Under an LrScheduler: the full rate that the program gave, and the one in force.
using FullRates = std::map<GroupNames, std::pair<double, double>>;

std::vector<GroupNames> names_of_groups(const torch::optim::Optimizer& optimizer,
                                        const StateDict& parameters) {
  std::unordered_map<const void*, std::string> names;
  for (const auto& [name, parameter] : parameters) names[identity_of(parameter)] = name;
  std::vector<GroupNames> groups;
  for (const auto& group : optimizer.param_groups()) {
    GroupNames& members = groups.emplace_back();
    for (const auto& tensor : group.params()) members.insert(names.at(identity_of(tensor)));
  }
  return groups;
}

}  // namespace

std::string describe_rates(const torch::optim::Optimizer& optimizer, const StateDict& parameters) {
  std::map<GroupNames, double> rates;
  FullRates full_rates;
  const auto groups = names_of_groups(optimizer, parameters);
  for (size_t i = 0; i < groups.size(); ++i) {
    const double rate = optimizer.param_groups()[i].options().get_lr();
    if (groups[i].empty() || !std::isfinite(rate)) continue;
    rates[groups[i]] = rate;
    if (const auto scheduled = find_scheduled_rate(optimizer.param_groups()[i].options())) {
      full_rates[groups[i]] = {scheduled->programs, scheduled->full_given(rate)};
    }
  }
  return Json{{"default", optimizer.defaults().get_lr()}, {"groups", rates}, {"full", full_rates}}
      .dump();
}

Stateful::Commit prepare_rates(torch::optim::Optimizer& optimizer, const StateDict& parameters,
                               const std::string& described, bool may_be_replayed) {
  const Json saved = Json::parse(described);
  const auto saved_rates = saved.at("groups").get<std::map<GroupNames, double>>();
  const auto full_rates = saved.at("full").get<FullRates>();
  const double old_default = saved.at("default").is_number() ? saved["default"].get<double>() : NAN;
  const double new_default = optimizer.defaults().get_lr();

  std::map<size_t, double> rates;
  const auto groups = names_of_groups(optimizer, parameters);
  for (size_t i = 0; i < groups.size(); ++i) {
    const auto found = saved_rates.find(groups[i]);
    if (found == saved_rates.end()) continue;
    if (found->second != old_default || new_default == old_default) rates[i] = found->second;
  }
  return [=, &optimizer] {
    for (const auto& [i, rate] : rates) {
      std::optional<ScheduledRate> scheduled;
      if (const auto full = full_rates.find(groups[i]); full != full_rates.end()) {
        scheduled = {.programs = full->second.first, .full = full->second.second};
      }
      restore_rate(optimizer.param_groups()[i], rate, scheduled, may_be_replayed);
    }
    if (rates.empty() || new_default == old_default) return;
    log(LogLevel::warning, "The optimizer's default rate was ", old_default, " and is now ",
        new_default, ", but its groups go on at their saved rates. Set others after the resume.");
  };
}

}  // namespace thaw::detail
