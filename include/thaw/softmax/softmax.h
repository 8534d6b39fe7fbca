// softmax(logits / T) and its logarithm, in one fused pass forward and one backward.
//
// Logits are float32, float64, bfloat16 or float16, on any device and with any strides. The result
// is contiguous and has their dtype, except that half precision becomes float32 under autocast.
// Derivatives of every order work. These functions may be called from any thread.
#pragma once

#include <cstdint>

#include <ATen/core/Tensor.h>

#include <thaw/core/api.h>
#include <thaw/softmax/temperature.h>

namespace thaw {

struct SoftmaxOptions {
  Temperature temperature = 1.0;
  int64_t dim = -1;  ///< the dimension of the classes
  /// Bool or integer, and broadcast to the logits. Where it is false or 0 the logit counts as -inf.
  at::Tensor mask = {};
};

/// Where every logit is -inf or masked, the probabilities and the gradient are zeros. A NaN logit
/// makes its whole distribution NaN.
THAW_API at::Tensor softmax(const at::Tensor& logits, const SoftmaxOptions& options = {});

/// Exact also where the probability itself would round to zero.
THAW_API at::Tensor log_softmax(const at::Tensor& logits, const SoftmaxOptions& options = {});

}  // namespace thaw
