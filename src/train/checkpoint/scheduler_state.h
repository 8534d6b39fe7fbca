// The counters of libtorch's schedulers, which it keeps private and does not save.
#pragma once

#include <memory>

#include <thaw/train/state_ref.h>

namespace thaw::detail {

std::shared_ptr<Stateful> scheduler_state(torch::optim::LRScheduler& scheduler);
std::shared_ptr<Stateful> scheduler_state(torch::optim::ReduceLROnPlateauScheduler& scheduler);

/// Whether one of those two made it.
bool is_scheduler_state(const Stateful& state);

}  // namespace thaw::detail
