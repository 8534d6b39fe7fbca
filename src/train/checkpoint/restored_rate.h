// A learning rate that a checkpoint has put back, and a scheduler that does not know of it.
//
// libtorch's schedulers multiply the rate that they find. One that is not in the checkpoint can be
// brought to its place by stepping it again, and would then apply each decay a second time. It
// shows itself by setting the rate repeatedly with no training in between, at first to the same
// value. Such a replay is started from the program's own rate, and so ends at the restored one.
#pragma once

#include <torch/optim/optimizer.h>

namespace thaw::detail {

/// Call it after the group's parameters have been loaded.
void restore_rate(torch::optim::OptimizerParamGroup& group, double rate, bool may_be_replayed);

/// The rate that the program gave the group, if a restored one has only just replaced it.
double programs_rate(const torch::optim::OptimizerOptions& options);

/// Sets a rate that does not derive from the present one.
void set_absolute_rate(torch::optim::OptimizerOptions& options, double rate);

}  // namespace thaw::detail
