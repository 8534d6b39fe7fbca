#include "kernels/attention.h"

#include <algorithm>
#include <cmath>

#include "kernels/softmax.h"

// clang-format off
#include "kernels/targets.h"
#define HWY_TARGET_INCLUDE "kernels/attention.cpp"
#include <hwy/foreach_target.h>
#include "kernels/lanes-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace thaw::kernels::HWY_NAMESPACE {
namespace {

// c [rows, columns] = a [rows, depth] · b [depth, columns]. These matrices are often a dozen rows
// high, where calling a BLAS would cost more than the arithmetic.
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

HWY_NOINLINE void multiply_small(const SmallProduct product) {
  const auto tile = static_cast<int64_t>(2 * hn::Lanes(hn::ScalableTag<float>()));
  for (int64_t column = 0; column < product.columns; column += tile) {
    for (int64_t row = 0; row < product.rows; row += 4) {
      column + tile <= product.columns ? multiply_tile<true>(product, row, column)
                                       : multiply_tile<false>(product, row, column);
    }
  }
}

// square [length, length] = a · bᵀ, with length·width floats of scratch space.
void dot_all_pairs(const AttentionHead& head, const float* a, const float* b, float* square,
                   float* scratch) {
  const int64_t length = head.length, width = head.width, stride = head.stride;
  for (int64_t token = 0; token < length; ++token) {
    for (int64_t k = 0; k < width; ++k) scratch[k * length + token] = b[token * stride + k];
  }
  multiply_small({length, width, length, a, stride, 1, scratch, length, square, length});
}

// c = square · b, or squareᵀ · b.
void mix_tokens(const AttentionHead& head, const float* square, bool transposed, const float* b,
                float* c) {
  const int64_t length = head.length;
  multiply_small({length, length, head.width, square, transposed ? 1 : length,
                  transposed ? length : 1, b, head.stride, c, head.stride});
}

Distributions<float> score_rows(const AttentionHead& head) {
  const auto length = static_cast<size_t>(head.length);
  return {.count = length,
          .classes = length,
          .stride = 1,
          .scale = 1 / std::sqrt(static_cast<float>(head.width)),
          .log = false};
}

void attention_probabilities(const AttentionHead& head, float* square, float* scratch) {
  dot_all_pairs(head, head.query, head.key, square, scratch);
  kernels::softmax(score_rows(head), square, square);
}

// Returns the square after dropout: in `result`, or as it was if there is no dropout.
const float* dropped(const AttentionHead& head, const float* square, float* result) {
  if (head.dropout.probability == 0) return square;
  kernels::dropout(head.dropout, head.first_probability, head.length * head.length, square, result);
  return result;
}

void attention_forward(const AttentionHead& head, float* output, float* scratch) {
  attention_probabilities(head, scratch, scratch + head.length * head.length);
  mix_tokens(head, dropped(head, scratch, scratch), false, head.value, output);
}

void attention_backward(const AttentionHead& head, const AttentionGradients& gradients,
                        float* scratch) {
  const int64_t length = head.length;
  float* const probabilities = scratch;
  float* const square = probabilities + length * length;
  float* const rest = square + length * length;

  attention_probabilities(head, probabilities, rest);
  mix_tokens(head, dropped(head, probabilities, square), true, gradients.output, gradients.value);

  dot_all_pairs(head, gradients.output, head.value, square, rest);
  kernels::softmax_backward(score_rows(head), probabilities, dropped(head, square, square), square);
  mix_tokens(head, square, false, head.key, gradients.query);
  mix_tokens(head, square, true, head.query, gradients.key);
}

}  // namespace
}  // namespace thaw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace thaw::kernels {

HWY_EXPORT(attention_forward);
HWY_EXPORT(attention_backward);

void attention_forward(const AttentionHead& head, float* output, float* scratch) {
  HWY_DYNAMIC_DISPATCH(attention_forward)(head, output, scratch);
}

void attention_backward(const AttentionHead& head, const AttentionGradients& gradients,
                        float* scratch) {
  HWY_DYNAMIC_DISPATCH(attention_backward)(head, gradients, scratch);
}

}  // namespace thaw::kernels
#endif
