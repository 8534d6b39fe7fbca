// The checks that the softmax family makes on its arguments. Each failure is an Error from
// `caller`.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include <ATen/core/Tensor.h>

#include <thaw/softmax/cross_entropy.h>
#include <thaw/softmax/temperature.h>

namespace thaw::detail {

void check_temperature(std::string_view caller, double temperature);

struct CheckedTemperature {
  /// As a scalar, which in grad mode is on the graph if `learnt` is: like `on_device`, or else of
  /// float64 on the CPU.
  at::Tensor tensor() const;
  /// For a backward to hold, whose node saves `learnt`.
  CheckedTemperature with_learnt(at::Tensor other) const {
    return {value, std::move(other), on_device};
  }

  double value = 1;
  at::Tensor learnt;     ///< the caller's tensor as a scalar, if it needs a gradient
  at::Tensor on_device;  ///< if defined, a copy that only the device knows, and `value` is NaN
};

/// One that is with the logits on a device, `where`, is checked there and not read.
CheckedTemperature checked_temperature(std::string_view caller, const Temperature& temperature,
                                       at::Device where = at::kCPU);

/// Dense, of at least one dimension, and of one of the four floating-point dtypes.
void check_floats(std::string_view caller, std::string_view name, const at::Tensor& tensor);

/// A softmax over one class is always 1, so a single column is a mistake for two.
void check_classes(std::string_view caller, int64_t classes);

/// That `weight` is a matrix which `x` can be multiplied by, and that `bias` fits or is undefined.
void check_linear(std::string_view caller, const at::Tensor& x, const at::Tensor& weight,
                  const at::Tensor& bias);

/// As bools on the device of `like`, if it broadcasts to `shape`.
at::Tensor checked_mask(std::string_view caller, const at::Tensor& mask, at::IntArrayRef shape,
                        const at::Tensor& like);

struct CheckedLabels {
  std::span<const int64_t> values() const {
    return {flat.data_ptr<int64_t>(), static_cast<size_t>(flat.numel())};
  }

  at::Tensor flat;  ///< contiguous int64
  int64_t ignored_rows = 0;
};

/// They must have the shape of `rows`, and each must be a class or `ignored`. The result is on the
/// CPU, unless only the device `where` knows them: then it checks them, and none is counted.
CheckedLabels checked_labels(std::string_view caller, const at::Tensor& labels,
                             at::IntArrayRef rows, int64_t classes, int64_t ignored,
                             at::Device where = at::kCPU);

/// What a reduction multiplies the sum by, where `count` is the denominator of a plain mean.
double reduction_factor(std::string_view caller, Reduction reduction,
                        std::optional<double> denominator, double count);

/// The shape without its last dimension.
inline at::IntArrayRef row_shape(const at::Tensor& tensor) {
  return tensor.sizes().slice(0, tensor.dim() - 1);
}

/// [..., width] as [rows, width].
inline at::Tensor as_rows(const at::Tensor& tensor) {
  if (tensor.dim() == 2) return tensor;
  return tensor.reshape({c10::multiply_integers(row_shape(tensor)), tensor.size(-1)});
}

}  // namespace thaw::detail
