// GELU, x·Φ(x), and its derivative. An element's bits do not depend on its place in the array.
// Thread-safe.
#pragma once

#include <cstdint>

#include <thaw/core/api.h>

namespace thaw::kernels {

enum class GeluForm {
  erf,   // Φ is the normal distribution function, here within 3e-7.
  tanh,  // Φ(x) = (1 + tanh(√(2/π)·(x + 0.044715·x³))) / 2
};

/// y = gelu(x) if `dy` is null, else y = dy·gelu′(x).
THAW_API void gelu(GeluForm form, int64_t count, const float* x, const float* dy, float* y);

}  // namespace thaw::kernels
