// Large float32 products on Intel's AMX tiles. kernels/split_product.h says how they keep float32's
// accuracy.
#pragma once

#include <cstdint>

#include <ATen/core/Tensor.h>

#include <thaw/core/api.h>

#include "ops/products.h"

namespace thaw::detail {

/// Whether the tiles are there, and beat the BLAS at such a float32 product if it has rows enough.
/// Turning libtorch's oneDNN off, which is its own way to the tiles, turns them off here too.
bool tiles_suit(int64_t depth, int64_t columns);
THAW_API bool tiles_are_fastest(int64_t rows, int64_t depth, int64_t columns);

// These take float32 matrices on the CPU, with any strides. The result has contiguous rows.

/// out = left · rightᵀ + bias, which may be undefined.
void write_tile_product(const at::Tensor& out, const at::Tensor& left, const at::Tensor& right,
                        const at::Tensor& bias, Route route);

/// out += left · rightᵀ, with NaN wherever a term is infinite.
void add_tile_product(const at::Tensor& out, const at::Tensor& left, const at::Tensor& right);

}  // namespace thaw::detail
