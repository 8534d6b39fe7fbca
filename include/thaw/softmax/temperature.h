// The temperature that logits are divided by, and a schedule for it.
#pragma once

#include <cstdint>
#include <utility>

#include <ATen/core/Tensor.h>

#include <thaw/core/api.h>

namespace thaw {

/// A number, or a floating-point tensor of one element, which gets a gradient if it requires one.
/// Whatever uses it checks that it is finite and greater than zero.
class Temperature {
 public:
  Temperature(double number) : number_(number) {}
  Temperature(at::Tensor tensor) : tensor_(std::move(tensor)) {}

  /// Undefined if this was made from a number.
  const at::Tensor& tensor() const { return tensor_; }
  double value() const { return tensor_.defined() ? tensor_.item<double>() : number_; }

 private:
  double number_ = 0;
  at::Tensor tensor_;
};

enum class AnnealCurve {
  linear,
  cosine,       ///< half a wave: slow at both ends
  exponential,  ///< the same factor at each step
};

struct AnnealOptions {
  double start = 1.0;  ///< at step 0
  double end = 1.0;    ///< at `steps` and after
  int64_t steps = 1;   ///< at least 1
  AnnealCurve curve = AnnealCurve::linear;
};

/// The temperature at `step`. It has no state, so a resumed run needs only its step.
THAW_API double annealed_temperature(int64_t step, const AnnealOptions& options);

}  // namespace thaw
