// A float32 matrix product on Intel's AMX tiles, which multiply only bfloat16.
//
// A float32 has 24 bits and a bfloat16 has 8, so a = a1 + a2 + a3 exactly. Of the nine products of
// two such sums, the three smallest are below float32's rounding. The tiles compute the other six
// and add them up in float32, which is as accurate as a float32 BLAS, and faster.
//
// Two things differ. An infinite operand gives NaN where it might give infinity. And the tiles take
// denormal numbers for zero, so operands and terms below about 1e-31 have fewer than 24 bits.
#pragma once

#include <algorithm>
#include <cstdint>

namespace thaw::kernels {

/// Whether this processor has the tiles, and the system lets this process use them.
bool has_split_product();

/// A matrix [size, depth]. One of the strides must be 1.
struct Factor {
  const float* data;
  int64_t size, stride, depth_stride;

  /// `count` rows from `first`, without the first `skipped_depth` columns.
  Factor part(int64_t first, int64_t count, int64_t skipped_depth = 0) const {
    return {data + first * stride + skipped_depth * depth_stride, count, stride, depth_stride};
  }
};

/// out [left.size, right.size] = left · rightᵀ + bias
struct SplitProduct {
  Factor left, right;
  int64_t depth;  ///< at least 1
  float* out;
  int64_t out_stride;
  const float* bias = nullptr;  ///< [right.size] or null
  bool adds = false;            ///< adds to `out` instead, and ignores the bias

  /// Up to `rows` x `columns` of the result.
  SplitProduct part(int64_t row, int64_t rows, int64_t column, int64_t columns) const {
    SplitProduct part = *this;
    part.left = left.part(row, std::min(rows, left.size - row));
    part.right = right.part(column, std::min(columns, right.size - column));
    part.out += row * out_stride + column;
    if (bias) part.bias += column;
    return part;
  }

  /// Up to `count` of the terms of each sum.
  SplitProduct layer(int64_t first, int64_t count) const {
    SplitProduct layer = *this;
    layer.left = left.part(0, left.size, first);
    layer.right = right.part(0, right.size, first);
    layer.depth = std::min(count, depth - first);
    return layer;
  }
};

/// Works on this thread, which keeps 1 MB of scratch memory from then on. Returns whether a sum is
/// NaN.
bool split_product(const SplitProduct& product);

}  // namespace thaw::kernels
