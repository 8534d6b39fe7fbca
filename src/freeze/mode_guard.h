// Keeping a scope's modules in eval mode through a train(), for which libtorch has no hook.
//
// A stage of the interceptor puts the modes back at the first layer that runs afterwards. If that
// is itself a frozen norm with statistics, its operator is told to use them.
#pragma once

#include <memory>

#include "freeze/modes.h"

namespace thaw::detail {

/// Guards `modes` on this thread for as long as the result is kept, which must not outlive them.
[[nodiscard]] std::shared_ptr<void> guard_modes(ModeSwitch& modes,
                                                const std::vector<NamedModule>& modules);

}  // namespace thaw::detail
