// The learning rates of an optimizer's groups, as text. A group is known by its parameters.
#pragma once

#include <string>

#include <torch/optim/optimizer.h>

#include <thaw/core/stateful.h>

namespace thaw::detail {

/// `parameters` names all those of the optimizer.
std::string describe_rates(const torch::optim::Optimizer& optimizer, const StateDict& parameters);

/// A group that was not saved keeps its rate. So does one that nothing had moved from the
/// optimizer's default, if the program has another default now.
Stateful::Commit prepare_rates(torch::optim::Optimizer& optimizer, const StateDict& parameters,
                               const std::string& described, bool may_be_replayed);

}  // namespace thaw::detail
