// What thaw::hook_all has found out about the program's own module classes.
#pragma once

#include <optional>
#include <string>
#include <typeinfo>

namespace thaw::detail {

/// Why it has left this class as it was, if it has.
std::optional<std::string> hook_all_obstacle(const std::type_info& type);

}  // namespace thaw::detail
