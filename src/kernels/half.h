// Converting between float and the two 16-bit formats, which are passed as their bits.
#pragma once

#include <cstddef>
#include <cstdint>

#include <thaw/core/api.h>

namespace thaw::kernels {

enum class Half { bfloat16, float16 };

THAW_API void widen(Half format, const uint16_t* from, size_t count, float* to);

/// Rounds to the nearest value, and to the even one of two.
THAW_API void narrow(Half format, const float* from, size_t count, uint16_t* to);

}  // namespace thaw::kernels
