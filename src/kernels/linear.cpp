#include "kernels/linear.h"

#include <algorithm>
#include <vector>

// clang-format off
#include "kernels/targets.h"
#define HWY_TARGET_INCLUDE "kernels/linear.cpp"
#include <hwy/foreach_target.h>
#include "kernels/product-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace thaw::kernels::HWY_NAMESPACE {
namespace {

// The weight is transposed a narrow panel at a time, which stays in the cache for all rows.
void linear_columns(const LinearOperands& operands, int64_t begin, int64_t end) {
  constexpr int64_t width = 32;
  const auto [rows, in, out, x, weight, y] = operands;
  std::vector<float> panel(in * width);
  for (int64_t first = begin; first < end; first += width) {
    const int64_t columns = std::min(width, end - first);
    for (int64_t column = 0; column < columns; ++column) {
      for (int64_t k = 0; k < in; ++k)
        panel[k * width + column] = weight[(first + column) * in + k];
    }
    multiply_small({rows, in, columns, x, in, 1, panel.data(), width, y + first, out});
  }
}

}  // namespace
}  // namespace thaw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace thaw::kernels {

HWY_EXPORT(linear_columns);

void linear_columns(const LinearOperands& operands, int64_t begin, int64_t end) {
  HWY_DYNAMIC_DISPATCH(linear_columns)(operands, begin, end);
}

}  // namespace thaw::kernels
#endif
