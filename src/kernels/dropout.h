// Dropout whose mask is a function of a seed and of each element's index, so that it needs no
// memory and comes out the same however the work is split. Thread-safe.
#pragma once

#include <cstdint>

#include <thaw/core/api.h>

namespace thaw::kernels {

struct DropoutMask {
  /// The chance that an element becomes zero. The others are divided by 1 - probability.
  double probability = 0;
  uint64_t seed = 0;
};

/// Applies elements [first, first + count) of `mask` to `x`. `y` may be `x`.
THAW_API void dropout(const DropoutMask& mask, int64_t first, int64_t count, const float* x,
                      float* y);

}  // namespace thaw::kernels
