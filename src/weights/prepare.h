// A load in two phases, for callers that have more to check before anything changes.
#pragma once

#include <functional>

#include <thaw/weights/load.h>

namespace thaw::detail {

/// Makes the checks of load_state_dict, and returns its copying. Only an after_load hook can make
/// that throw, and the model is then as it was.
std::function<LoadReport()> prepare_weights(const ModuleRef& model, const StateDict& weights,
                                            const LoadOptions& options);

}  // namespace thaw::detail
