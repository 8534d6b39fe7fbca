// What the operations share, and what the encoder needs of them beyond their public form.
#pragma once

#include <cmath>
#include <functional>
#include <string_view>

#include <thaw/ops/attention.h>

#include "compat/fusion.h"
#include "kernels/dropout.h"

namespace thaw::detail {

/// thaw's kernels serve the CPU, up to float32.
inline bool takes_kernels(const at::Tensor& tensor) {
  return tensor.is_cpu() && tensor.is_floating_point() && tensor.scalar_type() != at::kDouble &&
         can_fuse({tensor});
}

/// ops::linear, whose backward skips the rows without a gradient if no more than `live_share` of
/// all have one.
at::Tensor linear_skipping_rows(const at::Tensor& x, const at::Tensor& weight,
                                const at::Tensor& bias, double live_share);

/// `rows` rows of zeros, but for those of `packed` at the ascending `places`.
at::Tensor spread_rows(const at::Tensor& packed, const at::Tensor& places, int64_t rows);

/// By one sum, so it may also be false for values that are merely huge. True for an undefined
/// tensor.
inline bool is_all_finite(const at::Tensor& tensor) {
  return !tensor.defined() || std::isfinite(tensor.detach().sum(at::kFloat).item<float>());
}

void check_probability(std::string_view caller, double probability);
/// Takes one number from the CPU's default generator, unless `probability` is 0.
kernels::DropoutMask draw_dropout_mask(double probability);
/// For a tensor that takes_kernels.
at::Tensor apply_dropout_mask(const at::Tensor& x, const kernels::DropoutMask& mask);

/// Each is [tokens, heads · head width], as is the result of attention.
struct Projections {
  at::Tensor query, key, value;
  int64_t heads = 1;
  bool causal = false;
  /// Takes the place of 1 / √(head width), unless it is 0. It is not negative.
  double scale = 0;
  /// Added to the scaled scores, if defined: [heads or 1, pairs], where the pairs are those of each
  /// row's tokens, by row, query and key.
  at::Tensor bias = {};
};

/// ops::attention by thaw's kernel, for projections that it takes.
THAW_API at::Tensor attend(const ops::Packing& packing, const Projections& projections,
                           double dropout);

/// The same off the CPU, without a bias and with no mask of pairs.
bool takes_device_attention(const at::Tensor& tensor);
at::Tensor attend_on_device(const ops::Packing& packing, const Projections& projections,
                            double dropout);

/// Is given the probabilities [batch, heads, query, key] and the mask of the real pairs among them,
/// and returns the probabilities to use.
using ProbabilityEdit = std::function<at::Tensor(const at::Tensor&, const at::Tensor& pairs)>;

/// ops::attention, step by step. Dropout on the real pairs, packed, drops the ones that it would.
THAW_API at::Tensor attend_step_by_step(const ops::Packing& packing, const Projections& projections,
                                        const ProbabilityEdit& edit);

}  // namespace thaw::detail
