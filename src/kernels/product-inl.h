// A matrix product that sums each element in one fixed order, whatever the shapes. Included once
// for each instruction set.
#if defined(THAW_KERNELS_PRODUCT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef THAW_KERNELS_PRODUCT_INL_H
#undef THAW_KERNELS_PRODUCT_INL_H
#else
#define THAW_KERNELS_PRODUCT_INL_H
#endif

#include <algorithm>

#include "kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace thaw::kernels::HWY_NAMESPACE {

// c [rows, columns] = a [rows, depth] · b [depth, columns]. Attention's matrices are often a dozen
// rows high, where calling a BLAS would cost more than the arithmetic.
struct SmallProduct {
  int64_t rows, depth, columns;
  const float* a;
  int64_t a_row_stride, a_column_stride;
  const float* b;
  int64_t b_stride;
  float* c;
  int64_t c_stride;
};

// Four rows of c by two vectors, held in registers. Rows past the last repeat the last.
template <bool WholeVectors>
HWY_INLINE void multiply_tile(const SmallProduct& p, int64_t row, int64_t column) {
  const hn::ScalableTag<float> d;
  using V = hn::Vec<decltype(d)>;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const int64_t left = std::min(p.columns - column, lanes);
  const int64_t right = std::min(p.columns - column - left, lanes);
  const auto clamped = [&](int64_t i) { return std::min(row + i, p.rows - 1); };

  V left0 = hn::Zero(d), left1 = left0, left2 = left0, left3 = left0;
  V right0 = left0, right1 = left0, right2 = left0, right3 = left0;
  for (int64_t k = 0; k < p.depth; ++k) {
    const float* b = p.b + k * p.b_stride + column;
    const V b_left = WholeVectors ? hn::LoadU(d, b) : hn::LoadN(d, b, left);
    const V b_right = WholeVectors ? hn::LoadU(d, b + lanes) : hn::LoadN(d, b + left, right);
    const auto accumulate = [&](int64_t i, V& sum_left, V& sum_right) HWY_ATTR {
      const V a = hn::Set(d, p.a[clamped(i) * p.a_row_stride + k * p.a_column_stride]);
      sum_left = hn::MulAdd(a, b_left, sum_left);
      sum_right = hn::MulAdd(a, b_right, sum_right);
    };
    accumulate(0, left0, right0);
    accumulate(1, left1, right1);
    accumulate(2, left2, right2);
    accumulate(3, left3, right3);
  }

  const auto store = [&](int64_t i, V sum_left, V sum_right) HWY_ATTR {
    float* c = p.c + clamped(i) * p.c_stride + column;
    hn::StoreN(sum_left, d, c, left);
    hn::StoreN(sum_right, d, c + left, right);
  };
  store(0, left0, right0);
  store(1, left1, right1);
  store(2, left2, right2);
  store(3, left3, right3);
}

HWY_NOINLINE inline void multiply_small(const SmallProduct product) {
  const auto tile = static_cast<int64_t>(2 * hn::Lanes(hn::ScalableTag<float>()));
  for (int64_t column = 0; column < product.columns; column += tile) {
    for (int64_t row = 0; row < product.rows; row += 4) {
      column + tile <= product.columns ? multiply_tile<true>(product, row, column)
                                       : multiply_tile<false>(product, row, column);
    }
  }
}

}  // namespace thaw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
