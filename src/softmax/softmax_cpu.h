// Runs the softmax kernels on CPU tensors that are not empty, on libtorch's threads.
#pragma once

#include <cstdint>

#include <ATen/core/Tensor.h>

namespace thaw::detail {

struct SoftmaxSettings {
  int64_t dim;  ///< not negative
  bool log;
};

at::Tensor softmax_cpu(const at::Tensor& logits, double temperature, SoftmaxSettings settings);

at::Tensor softmax_backward_cpu(const at::Tensor& output, const at::Tensor& d_output,
                                double temperature, SoftmaxSettings settings);

}  // namespace thaw::detail
