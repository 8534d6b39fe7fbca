// Max pooling and batch normalisation over the planes of contiguous [batch, channels, height,
// width] tensors. Thread-safe.
#pragma once

#include <cstdint>

#include <thaw/core/api.h>

namespace thaw::kernels {

/// Along one dimension. Every window overlaps the input.
struct PoolAxis {
  int64_t size, kernel, stride, padding;

  int64_t outputs() const { return (size + 2 * padding - kernel) / stride + 1; }
};

/// One plane of fewer than 2³¹ values. `places` are the indices in `x` of the first largest value
/// of each window, or of its last NaN.
THAW_API void max_pool(const PoolAxis& rows, const PoolAxis& columns, const float* x, float* y,
                       int64_t* places);

/// The `count` planes of one channel, of `size` values each and `stride` apart.
struct Channel {
  int64_t count, size, stride;
};

struct Moments {
  double mean;
  double variance;  ///< Biased.
};

THAW_API Moments moments_of(const Channel& channel, const float* x);
/// y = (x - mean) · scale + shift
THAW_API void normalize(const Channel& channel, const float* x, float mean, float scale,
                        float shift, float* y);

}  // namespace thaw::kernels
