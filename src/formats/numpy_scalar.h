// NumPy's scalars, such as the float64 that np.mean gives, in a pickle.
#pragma once

#include <optional>

#include "formats/pickle.h"

namespace thaw::detail {

/// The bool, integer or real that `value` stands for. Empty for anything else.
std::optional<PyValue> from_numpy_scalar(const PyValue& value);

}  // namespace thaw::detail
