#include "freeze/plan.h"

#include <algorithm>
#include <unordered_map>

#include "core/identity.h"
#include "core/layer_kind.h"
#include "core/messages.h"
#include "core/paths.h"
#include "core/trainable.h"
#include "freeze/model_paths.h"

namespace thaw::detail {
namespace {

/// Turns rules into groups, and finds the group that has the last word on a path.
class RuleResolver {
 public:
  RuleResolver(std::string_view caller, const std::vector<NamedModule>& modules,
               std::vector<FreezeGroup>& groups)
      : paths_(caller, modules), groups_(groups) {}

  void operator()(const FreezeRule& rule) {
    claim(rule.select, add_group({.name = rule.select.text(), .windows = rule.windows}));
  }

  void operator()(const GradualRule& rule) {
    const Layers layers = paths_.layers(rule.layers);
    const size_t count = layers.names.size();
    const auto& [every, start, group_size] = rule.options;
    std::vector<size_t> group_at(count);
    int64_t step = start.value_or(every);
    for (size_t i = 0; i < count; ++i) {
      const size_t position = rule.top_down ? count - 1 - i : i;
      if (i % static_cast<size_t>(group_size) == 0) {
        add_group({.name = layers.names[position], .is_automatic = rule.is_automatic});
        if (step != never) groups_.back().windows.push_back({step, never});
        step += std::min(every, never - step);
      } else {
        groups_.back().name += ", " + layers.names[position];
      }
      group_at[position] = groups_.size() - 1;
    }
    for (const auto& [path, position] : layers.positions) group_of_[path] = group_at[position];
  }

  void operator()(const PlateauRule& rule) {
    const size_t first = groups_.size();
    for (const auto& phase : rule.phases) {
      add_group({.name = phase.text(), .phase = static_cast<int64_t>(groups_.size() - first + 1)});
    }
    // What an early phase has thawed stays so, even if a later phase names it too.
    for (size_t i = rule.phases.size(); i-- > 0;) claim(rule.phases[i], first + i);
  }

  std::optional<size_t> group_of(const std::string& path) const {
    const auto found = group_of_.find(path);
    return found == group_of_.end() ? std::nullopt : std::optional(found->second);
  }

 private:
  size_t add_group(FreezeGroup group) {
    groups_.push_back(std::move(group));
    return groups_.size() - 1;
  }

  void claim(const Selector& selector, size_t group) {
    for (const auto& path : paths_.covered_by(selector)) group_of_[path] = group;
  }

  ModelPaths paths_;
  std::vector<FreezeGroup>& groups_;
  std::unordered_map<std::string, size_t> group_of_;
};

/// What the rules and options say about a tensor, through any of its names.
struct Assignment {
  std::optional<size_t> group;
  std::string name;
  bool exempt = false;
};

bool have_same_timing(const FreezeGroup& a, const FreezeGroup& b) {
  return a.windows == b.windows && a.phase == b.phase && a.is_automatic == b.is_automatic;
}

}  // namespace

FreezePlan::FreezePlan(std::string_view caller, const std::vector<NamedModule>& modules,
                       const ScheduleRules& rules, const FreezeOptions& options) {
  RuleResolver resolver(caller, modules, groups);
  for (const auto& rule : rules.list) std::visit(resolver, rule);

  std::unordered_map<std::string_view, size_t> positions;
  std::unordered_map<const void*, Assignment> assignments;
  for (const auto& [path, module] : modules) {
    positions[path] = nodes_.size();
    Node& node = nodes_.emplace_back();
    node.parent = positions.at(parent_path(path));
    node.group = resolver.group_of(path);
    node.named_by_rule = node.group.has_value();
    node.has_state_of_its_own =
        !named_buffers(module, false).empty() && named_parameters(module, false).empty();
    for (const auto& [own_name, tensor] : named_parameters(module, false)) {
      node.parameters.push_back({tensor, std::nullopt});
      Assignment& assignment = assignments[identity_of(tensor)];
      assignment.exempt = assignment.exempt || (options.train_biases && is_bias(own_name)) ||
                          (options.train_norms && is_norm_layer(module)) ||
                          !(tensor.is_floating_point() || tensor.is_complex());
      const std::string name = join_path(path, own_name);
      const auto group = resolver.group_of(name);
      if (!group) continue;
      if (!tensor.is_leaf()) {
        fail(caller, quote(name), " is computed from another tensor, so it cannot be frozen.");
      }
      const FreezeGroup& said = groups[assignment.group.value_or(*group)];
      if (!have_same_timing(said, groups[*group])) {
        fail(caller, quote(assignment.name), " and ", quote(name), " are one tensor, but ",
             quote(said.name), " and ", quote(groups[*group].name), " thaw at different times.");
      }
      // What is frozen already, such as the base of an adapter, is not for evidence to thaw.
      assignment.exempt |= groups[*group].is_automatic && !is_trainable(tensor);
      assignment.group = group;
      assignment.name = name;
    }
  }

  for (auto& node : nodes_) {
    for (auto& [tensor, group] : node.parameters) {
      const Assignment& assignment = assignments.at(identity_of(tensor));
      group = assignment.group;
      if (!known_.insert(identity_of(tensor)).second) continue;
      (group && !assignment.exempt ? groups[*group].parameters : others).push_back(tensor);
    }
  }
  drop_empty_groups();
}

void FreezePlan::drop_empty_groups() {
  std::vector<bool> holds_state(groups.size());
  for (const auto& node : nodes_) {
    if (!node.group) continue;
    // An automatic layer with nothing to train stays, so that it runs without dropout.
    if (node.has_state_of_its_own || groups[*node.group].is_automatic) {
      holds_state[*node.group] = true;
    }
  }
  std::vector<std::optional<size_t>> moved_to(groups.size());
  std::vector<FreezeGroup> kept;
  for (size_t i = 0; i < groups.size(); ++i) {
    if (groups[i].parameters.empty() && !holds_state[i]) continue;
    moved_to[i] = kept.size();
    kept.push_back(std::move(groups[i]));
  }
  groups = std::move(kept);
  const auto follow = [&](std::optional<size_t>& group) {
    if (group) group = moved_to[*group];
  };
  for (auto& node : nodes_) {
    follow(node.group);
    for (auto& parameter : node.parameters) follow(parameter.group);
  }
}

bool FreezePlan::knows(const at::Tensor& parameter) const {
  return known_.contains(identity_of(parameter));
}

std::vector<bool> FreezePlan::frozen_modules(const std::vector<bool>& frozen_groups) const {
  struct Contents {
    bool parameters = false;
    bool frozen = false;
    bool training = false;
  };
  std::vector<Contents> contents(nodes_.size());
  for (size_t i = nodes_.size(); i-- > 0;) {  // Children before their parents.
    Contents& own = contents[i];
    for (const auto& [tensor, group] : nodes_[i].parameters) {
      const bool frozen = group && frozen_groups[*group];
      own.parameters = true;
      own.frozen |= frozen;
      own.training |= !frozen && is_trainable(tensor);
    }
    Contents& parent = contents[nodes_[i].parent];
    parent.parameters |= own.parameters;
    parent.frozen |= own.frozen;
    parent.training |= own.training;
  }

  std::vector<bool> frozen(nodes_.size());
  for (size_t i = 0; i < nodes_.size(); ++i) {
    const Node& node = nodes_[i];
    const bool excluded = !node.named_by_rule && nodes_[node.parent].named_by_rule;
    if (contents[i].parameters) {
      frozen[i] = contents[i].frozen && !contents[i].training;
    } else if (node.group) {
      frozen[i] = frozen_groups[*node.group];
    } else {
      frozen[i] = frozen[node.parent] && !excluded;
    }
  }
  return frozen;
}

}  // namespace thaw::detail
