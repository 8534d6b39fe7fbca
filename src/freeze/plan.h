// A schedule resolved against a model: which group each parameter and module belongs to.
#pragma once

#include <optional>
#include <string_view>
#include <unordered_set>
#include <vector>

#include <thaw/core/tree.h>
#include <thaw/freeze/freezer.h>

#include "freeze/rules.h"

namespace thaw::detail {

/// Refers to no module, so it may outlive the model.
class FreezePlan {
 public:
  /// `modules` is named_modules of the model.
  FreezePlan(std::string_view caller, const std::vector<NamedModule>& modules,
             const ScheduleRules& rules, const FreezeOptions& options);

  /// For each of `modules`, whether it is frozen when these groups are. A module with parameters is
  /// frozen when all of them are. One without follows the rule that names it, or else its parent.
  std::vector<bool> frozen_modules(const std::vector<bool>& frozen_groups) const;

  /// Whether the model had it when the plan was made.
  bool knows(const at::Tensor& parameter) const;

  /// Each has parameters or modules that learn through buffers. A parameter is in at most one.
  std::vector<FreezeGroup> groups;
  /// The parameters in no group.
  std::vector<at::Tensor> others;

 private:
  struct Parameter {
    at::Tensor tensor;
    /// Also set where an option keeps the parameter out of that group.
    std::optional<size_t> group;
  };

  struct Node {
    size_t parent = 0;
    bool named_by_rule = false;
    bool has_state_of_its_own = false;  // Buffers and no parameters, as a codebook has.
    std::optional<size_t> group;
    std::vector<Parameter> parameters;
  };

  void drop_empty_groups();

  std::vector<Node> nodes_;
  std::unordered_set<const void*> known_;
};

}  // namespace thaw::detail
