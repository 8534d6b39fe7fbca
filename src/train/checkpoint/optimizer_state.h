// An optimizer as a part of a checkpoint: tensors named PARAMETER/FIELD, such as
// "head.weight/exp_avg", and the texts "kind" and "rates".
#pragma once

#include <functional>

#include <torch/optim/optimizer.h>

#include <thaw/core/stateful.h>

namespace thaw::detail {

inline constexpr auto optimizer_kind_key = "kind";

class OptimizerState final : public Stateful {
 public:
  /// The tensors of the run, after which an optimizer's parameters are named.
  using Tensors = std::function<StateDict(const torch::optim::Optimizer&)>;

  /// A kind of optimizer that cannot be saved, or a parameter without a name, is an error.
  OptimizerState(torch::optim::Optimizer& optimizer, Tensors tensors, bool may_be_replayed);

  StateDict state_dict() const override;
  Commit prepare_load(const StateDict& saved) override;

 private:
  /// Those of its groups, then all other tensors of the run. A tied one has its first name.
  StateDict named_parameters() const;

  torch::optim::Optimizer* optimizer_;
  Tensors tensors_;
  bool may_be_replayed_;
};

}  // namespace thaw::detail
