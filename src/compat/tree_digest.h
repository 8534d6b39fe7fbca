// Noticing that a module or a parameter has been added to a model, removed or replaced.
#pragma once

#include <cstdint>

#include <thaw/core/module_ref.h>

namespace thaw::detail {

/// Of their identities. It builds no name, so it is cheap enough for every step.
THAW_API uint64_t tree_digest(const ModuleRef& model);
/// The same as it would be without an adapter.
uint64_t base_tree_digest(const torch::nn::Module& model);

}  // namespace thaw::detail
