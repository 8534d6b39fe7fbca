// How a Checkpointer that was given no ranks comes to know that there are some.
#pragma once

#include <thaw/core/api.h>

namespace thaw::detail {

/// This process has begun to train a model together with others.
THAW_API void note_other_ranks();
/// True once after that.
bool take_note_of_other_ranks();

}  // namespace thaw::detail
