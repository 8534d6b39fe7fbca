#include "softmax/backend.h"

#include <utility>

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include "compat/fusion.h"

namespace thaw::detail {
namespace {

thread_local bool aten_only = false;

}  // namespace

bool use_kernels(const at::Tensor& tensor) {
  return tensor.is_cpu() && !aten_only && !at::GradMode::is_enabled();
}

AtenOnlyScope::AtenOnlyScope() : previous_(std::exchange(aten_only, true)) {}

AtenOnlyScope::~AtenOnlyScope() { aten_only = previous_; }

at::Tensor cpu_scalar(double value, at::ScalarType dtype) {
  at::Tensor scalar = empty_on_cpu({}, dtype);
  if (dtype == at::kDouble) {
    *scalar.data_ptr<double>() = value;
  } else {
    *scalar.data_ptr<float>() = static_cast<float>(value);
  }
  return scalar;
}

at::Tensor inverse_of(const at::Tensor& temperature, at::ScalarType dtype) {
  if (dtype == at::kDouble)
    return temperature.to(dtype).reciprocal().clamp_max(inverse_of<double>(0));
  using Limits = std::numeric_limits<float>;
  return temperature.reciprocal().clamp(Limits::min(), Limits::max());
}

at::Tensor temperature_gradient(const at::Tensor& log_probabilities, const at::Tensor& d_logits) {
  const at::Tensor finite = log_probabilities.masked_fill(log_probabilities.isneginf(), 0);
  return -(finite * d_logits).sum().to(temperature_options(d_logits));
}

at::Tensor contiguous_as(const at::Tensor& tensor, at::ScalarType dtype) {
  if (!tensor.defined()) return tensor;
  if (tensor.is_contiguous() && tensor.scalar_type() == dtype) return in_plain_memory(tensor);
  return empty_for_writing(tensor.sizes(), tensor.options().dtype(dtype)).copy_(tensor);
}

}  // namespace thaw::detail
