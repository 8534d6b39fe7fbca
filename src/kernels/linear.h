// y = x · weightᵀ, in which a row's bits depend on that row of x alone. A BLAS is faster, but may
// choose the order of its sums by the number of rows or of threads.
#pragma once

#include <cstdint>

namespace thaw::kernels {

/// Contiguous matrices: x [rows, in], weight [out, in] and y [rows, out].
struct LinearOperands {
  int64_t rows, in, out;
  const float* x;
  const float* weight;
  float* y;
};

/// Writes the columns of y from `begin` to before `end`.
void linear_columns(const LinearOperands& operands, int64_t begin, int64_t end);

}  // namespace thaw::kernels
