// What the two implementations of softmax and cross-entropy share: the fused kernels for the CPU,
// and the ATen ops that serve other devices and higher derivatives.
#pragma once

#include <algorithm>
#include <limits>

#include <ATen/core/Tensor.h>

#include <thaw/core/api.h>
#include <thaw/core/device.h>

#include "compat/allocation.h"

namespace thaw::detail {

inline constexpr double minus_infinity = -std::numeric_limits<double>::infinity();

/// Below this many elements for each thread, starting the threads costs more than they save.
inline constexpr int64_t elements_per_thread = 16384;

/// The same in distributions, each of which costs about as much as 32 more classes would.
inline int64_t rows_per_thread(int64_t classes) { return elements_per_thread / (classes + 32); }

/// Whether the kernels may work on `tensor`. They record nothing for autograd, so not in grad mode.
bool use_kernels(const at::Tensor& tensor);

/// For tests: sends this thread down the path of other devices while it lives.
class THAW_API AtenOnlyScope {
 public:
  [[nodiscard]] AtenOnlyScope();
  ~AtenOnlyScope();
  AtenOnlyScope(const AtenOnlyScope&) = delete;
  AtenOnlyScope& operator=(const AtenOnlyScope&) = delete;

 private:
  bool previous_;
};

/// The dtype that arithmetic on `tensor` is done in.
inline at::ScalarType math_dtype(const at::Tensor& tensor) {
  return tensor.scalar_type() == at::kDouble ? at::kDouble : at::kFloat;
}

/// `tensor.to(dtype)`, without the cost of an operator where that changes nothing. It may be
/// undefined.
inline at::Tensor cast(at::Tensor tensor, at::ScalarType dtype) {
  return !tensor.defined() || tensor.scalar_type() == dtype ? std::move(tensor) : tensor.to(dtype);
}

/// The same for a device.
inline at::Tensor moved(at::Tensor tensor, at::Device device) {
  return tensor.device() == device ? std::move(tensor) : to_device(tensor, device);
}

/// A new scalar on the CPU, of float32 or float64.
at::Tensor cpu_scalar(double value, at::ScalarType dtype);

/// 1 / T, kept finite and above zero so that multiplying 0 or -inf by it gives no NaN.
template <class T>
T inverse_of(double temperature) {
  using Limits = std::numeric_limits<T>;
  return static_cast<T>(std::clamp<double>(1 / temperature, Limits::min(), Limits::max()));
}

/// The same, differentiable.
at::Tensor inverse_of(const at::Tensor& temperature, at::ScalarType dtype);

/// Of the temperature's gradient for such logits: float64 on the CPU. A device sums in its own
/// memory, and autograd moves the sum if T is elsewhere.
inline at::TensorOptions temperature_options(const at::Tensor& logits) {
  return at::device(logits.device()).dtype(logits.is_cpu() ? at::kDouble : math_dtype(logits));
}

/// The temperature's gradient. For z = logits / T it is -sum z * d_logits, and since d_logits sums
/// to zero over each distribution, the log-probabilities can stand in for z.
at::Tensor temperature_gradient(const at::Tensor& log_probabilities, const at::Tensor& d_logits);

/// `tensor` if it is contiguous and of `dtype`, else such a copy.
at::Tensor contiguous_as(const at::Tensor& tensor, at::ScalarType dtype);

}  // namespace thaw::detail
