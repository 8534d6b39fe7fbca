// A linear layer's product, by the fastest route that libtorch has on this processor.
//
// Every operation in thaw::ops is thread-safe, and on the CPU deterministic and differentiable
// twice. Each has a form in thaw::ops::plain, written in ATen's operations, which defines what it
// computes and which it falls back on: for a tracer, for forward-mode gradients, and on other
// devices unless libtorch has a fused kernel for it there.
#pragma once

#include <ATen/core/Tensor.h>

#include <thaw/core/api.h>

namespace thaw::ops {

/// x · weightᵀ + bias, for x [..., in], weight [out, in] and an optional bias [out]. It honours
/// autocast. Backward skips the rows whose gradient is zero, where those are most of them.
THAW_API at::Tensor linear(const at::Tensor& x, const at::Tensor& weight,
                           const at::Tensor& bias = {});

/// While it lives, a row of `linear` on this thread has the same bits whatever other rows there
/// are: on the CPU, in float32 and half precision. So has a row of thaw's encoder in eval mode.
/// That is slower, most of all for few rows. The FrozenCache opens one around its stages.
class THAW_API ExactRowsScope {
 public:
  [[nodiscard]] explicit ExactRowsScope(bool enabled = true);
  ~ExactRowsScope();
  ExactRowsScope(const ExactRowsScope&) = delete;
  ExactRowsScope& operator=(const ExactRowsScope&) = delete;

  static bool is_active();

 private:
  bool previous_;
};

namespace plain {
THAW_API at::Tensor linear(const at::Tensor& x, const at::Tensor& weight,
                           const at::Tensor& bias = {});
}

}  // namespace thaw::ops
