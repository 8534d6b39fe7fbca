// Running a model to look at it, without leaving a trace.
#pragma once

#include <functional>

#include <thaw/core/module_ref.h>

namespace thaw::detail {

/// Runs `code` with the model in eval mode and without gradients. However it ends, each module's
/// mode, the buffers, TorchScript attributes and the random state are then put back.
void dry_run(const ModuleRef& model, const std::function<void()>& code);

}  // namespace thaw::detail
