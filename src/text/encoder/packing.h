// Moving between the padded tensors that callers and hooks see, [batch, length, ...], and the
// packed ones that the encoder computes on, [real tokens, ...].
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include <ATen/core/Tensor.h>

#include <thaw/text/encoder.h>

namespace thaw::detail {

/// The last argument of every module in the encoder. To hooks it is one tensor, the mask.
struct Pass {
  /// True at the real tokens. It has the leading dimensions of the module's other arguments.
  at::Tensor mask;
  bool output_hidden_states = false;
  bool output_attentions = false;
  /// Where those go, if the module has any to give. A call that is repeated after its forward has
  /// ended finds it gone.
  std::weak_ptr<text::EncoderOutput> output;
};

}  // namespace thaw::detail

template <>
struct thaw::HookFields<thaw::detail::Pass> {
  static auto of(detail::Pass& pass) {
    return std::tie(pass.mask, pass.output_hidden_states, pass.output_attentions, pass.output);
  }
};

namespace thaw::detail {

class Packing {
 public:
  explicit Packing(Pass pass);

  const Pass& pass() const { return pass_; }
  const at::Tensor& mask() const { return pass_.mask; }
  int64_t tokens() const { return places_.size(0); }
  /// Row i's tokens are the packed rows from starts[i] up to starts[i + 1]. For a mask on the CPU.
  std::vector<int64_t> row_starts() const;

  /// Both are exact and differentiable. unpack leaves zeros at the padding.
  at::Tensor pack(const at::Tensor& padded) const;
  at::Tensor unpack(const at::Tensor& packed) const;

 private:
  Pass pass_;
  at::Tensor places_;  // Of the real tokens, in the flattened mask.
};

// A module computes in `packed(packing, tensors...)`. Its hookable `forward(tensors..., pass)` does
// the same on padded tensors, and its parent goes that way only while a hook is watching.

/// The body of every `forward`.
template <class Impl, class... Tensors>
at::Tensor run_padded(Impl& module, const Pass& pass, const Tensors&... padded) {
  const Packing packing(pass);
  return packing.unpack(module.packed(packing, packing.pack(padded)...));
}

/// How a parent calls its child.
template <class Holder, class... Tensors>
at::Tensor run_packed(Holder& module, const Packing& packing, const Tensors&... packed) {
  if (!is_hooked(*module)) return module->packed(packing, packed...);
  return packing.pack(module->forward(packing.unpack(packed)..., packing.pass()));
}

}  // namespace thaw::detail
