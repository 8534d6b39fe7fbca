// Lets tests run the kernels of each instruction set in turn. The choice is process-wide.
#pragma once

#include <functional>
#include <string_view>

#include <thaw/core/api.h>

namespace thaw::kernels {

/// Calls `body` once for each set that was compiled and that this processor has, with the kernels
/// dispatching to it. Afterwards they dispatch to the best one again.
THAW_API void for_each_instruction_set(const std::function<void(std::string_view name)>& body);

}  // namespace thaw::kernels
