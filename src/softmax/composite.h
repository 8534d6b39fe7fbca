// Softmax and cross-entropy in libtorch's own operations, for operands that cannot be fused.
//
// No size and no value is read out of a tensor, so a trace of these holds for other input.
#pragma once

#include <ATen/core/Tensor.h>

#include <thaw/softmax/cross_entropy.h>

namespace thaw::detail {

/// Of math_dtype(logits). The arguments have been checked.
at::Tensor composite_softmax(const at::Tensor& logits, const Temperature& temperature, int64_t dim,
                             bool log);

/// The loss of log-probabilities [..., classes], which are taken as they are. It does not use
/// `options.temperature`.
at::Tensor composite_loss(const at::Tensor& log_probabilities, const at::Tensor& targets,
                          const CrossEntropyOptions& options);

at::Tensor composite_cross_entropy(const at::Tensor& logits, const at::Tensor& targets,
                                   const CrossEntropyOptions& options);

/// `counts` is what each row adds to the denominator of a mean.
at::Tensor reduce_losses(const at::Tensor& losses, const at::Tensor& counts, Reduction reduction,
                         std::optional<double> denominator);

/// A scalar tensor, which is the given one where there is one.
at::Tensor temperature_tensor(const Temperature& temperature);

/// With zeros in the rows of `x` [..., width] whose label is ignored, so that they spread no NaN.
at::Tensor without_ignored_rows(const at::Tensor& x, const at::Tensor& targets, int64_t ignored);

}  // namespace thaw::detail
