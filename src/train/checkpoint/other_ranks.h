// How a Checkpointer that was given no ranks comes to know that there are some.
#pragma once

#include <thaw/core/api.h>

namespace thaw::detail {

/// Says that this process has become, or has ceased to be, one of several.
THAW_API void set_has_other_ranks(bool has_others);
bool has_other_ranks();

}  // namespace thaw::detail
