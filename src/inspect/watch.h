// Looking at the outputs of every module that hooks can reach.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include <thaw/core/tree.h>

#include "hooks/router.h"

namespace thaw::detail {

/// Unlike on_output, it passes over those of `modules` that have no route. A module with several
/// names is watched under the first.
std::vector<Attachment> watch_outputs(std::string_view caller, const ModuleRef& model,
                                      const std::vector<NamedModule>& modules,
                                      const std::function<void(const Call&, const Tensors&)>& look,
                                      bool is_incidental = false);

}  // namespace thaw::detail
