// Running the load hooks of a model and of all under it, each with its own part of the names.
#pragma once

#include <thaw/weights/load.h>

namespace thaw::detail {

/// Runs the before_load hooks and Loadable::before_load, each module before its children.
void run_before_load(const ModuleRef& model, StateDict& weights);

bool has_after_load_hooks(const ModuleRef& model);

/// Runs each module's hooks after those of its children.
void run_after_load(const ModuleRef& model, LoadReport& report);

}  // namespace thaw::detail
