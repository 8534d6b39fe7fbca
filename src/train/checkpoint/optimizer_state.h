// An optimizer's state as tensors named PARAMETER/FIELD, such as "head.weight/exp_avg".
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include <torch/optim/optimizer.h>

#include <thaw/core/module_ref.h>
#include <thaw/core/state_dict.h>

namespace thaw::detail {

using OptimizerStates =
    ska::flat_hash_map<void*, std::unique_ptr<torch::optim::OptimizerParamState>>;

/// The stock class that `optimizer` is or derives from. One that cannot be saved, or that has a
/// parameter from outside `model`, is an error.
std::string optimizer_kind(std::string_view caller, const ModuleRef& model,
                           const torch::optim::Optimizer& optimizer);

/// Shares the optimizer's memory.
StateDict optimizer_state_dict(std::string_view caller, const ModuleRef& model,
                               const torch::optim::Optimizer& optimizer);

/// What optimizer.state() must become, on each parameter's device and in its layout.
OptimizerStates read_optimizer_states(std::string_view caller, const ModuleRef& model,
                                      const torch::optim::Optimizer& optimizer,
                                      const StateDict& saved);

}  // namespace thaw::detail
