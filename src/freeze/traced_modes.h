// A traced module has the mode that it was traced in as constants of its graph.
#pragma once

#include <string_view>

#include <thaw/core/tree.h>
#include <thaw/freeze/freezer.h>

namespace thaw::detail {

/// An Error from `caller` if freezing could not switch off this module's own dropout or statistics.
void check_mode_can_be_held(std::string_view caller, const NamedModule& frozen,
                            const FreezeOptions& options);

}  // namespace thaw::detail
