// The weights and buffers of a model as a part of a checkpoint.
#pragma once

#include <optional>
#include <string>

#include <thaw/core/module_ref.h>
#include <thaw/core/stateful.h>

namespace thaw::detail {

class ModuleState final : public Stateful {
 public:
  /// Takes a TorchScript model off the executor that would make its bits depend on its age.
  explicit ModuleState(ModuleRef model);

  StateDict state_dict() const override;
  /// Unlike load_state_dict, it adapts no name and casts nothing.
  Commit prepare_load(const StateDict& saved) override;

 private:
  ModuleRef model_;
};

/// The first name, shape or dtype in which the two differ, as a clause.
std::optional<std::string> find_model_difference(const StateDict& saved, const StateDict& own);

}  // namespace thaw::detail
