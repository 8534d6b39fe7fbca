// The autograd node at which a leaf's gradients arrive. libtorch's versions hold it in different
// kinds of pointer.
#pragma once

#include <memory>
#include <type_traits>

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/variable.h>

namespace thaw::detail {

using AutogradNode = std::remove_cvref_t<decltype(std::declval<at::Tensor>().grad_fn())>;

/// The leaf does not keep `node` alive. Without one, it makes an ordinary accumulator on next use.
inline void set_accumulator(const at::Tensor& leaf, const AutogradNode& node) {
  using Weak = decltype(torch::autograd::AutogradMeta::grad_accumulator_);
  torch::autograd::impl::set_grad_accumulator(leaf, Weak(node));
}

}  // namespace thaw::detail
