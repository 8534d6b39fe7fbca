// How the methods of a TorchScript module are run.
#pragma once

#include <thaw/core/module_ref.h>

namespace thaw::detail {

/// From now on a method gives the same bits at every call. The profiling executor, which is the
/// default, rewrites it after its first calls. Does nothing to an eager model.
void use_simple_executor(const ModuleRef& model);

}  // namespace thaw::detail
