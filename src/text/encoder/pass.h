// How the encoder's modules call each other. Callers and hooks see padded tensors, and the encoder
// computes on packed ones.
#pragma once

#include <memory>

#include <ATen/core/Tensor.h>

#include <thaw/ops/packing.h>
#include <thaw/text/encoder.h>

namespace thaw::detail {

/// The last argument of every module in the encoder. To hooks it is one tensor, the mask.
struct Pass {
  /// True at the real tokens. It has the leading dimensions of the module's other arguments, and
  /// comes from to_device, so that no module waits for a device to pack by it.
  at::Tensor mask;
  bool output_hidden_states = false;
  bool output_attentions = false;
  /// Where those go, if the module has any to give. A call that is repeated after its forward has
  /// ended finds it gone.
  std::weak_ptr<text::EncoderOutput> output;

  /// For modules that give no output but their result.
  Pass mask_only() const { return {.mask = mask}; }
};

}  // namespace thaw::detail

template <>
struct thaw::HookFields<thaw::detail::Pass> {
  static auto of(detail::Pass& pass) {
    return std::tie(pass.mask, pass.output_hidden_states, pass.output_attentions, pass.output);
  }
};

namespace thaw::detail {

class PassPacking : public ops::Packing {
 public:
  explicit PassPacking(const Pass& pass);

  const Pass& pass() const { return pass_; }
  /// For a tensor that comes from a hook.
  at::Tensor pack(const at::Tensor& padded) const;

 private:
  Pass pass_;
};

// A module computes in `packed(packing, tensors...)`. Its hookable `forward(tensors..., pass)` does
// the same on padded tensors, and its parent goes that way only while a hook is watching.

/// The body of every `forward`.
template <class Impl, class... Tensors>
at::Tensor run_padded(Impl& module, const Pass& pass, const Tensors&... padded) {
  const PassPacking packing(pass);
  return packing.unpack(module.packed(packing, packing.pack(padded)...));
}

/// How a parent calls its child.
template <class Holder, class... Tensors>
at::Tensor run_packed(Holder& module, const PassPacking& packing, const Tensors&... packed) {
  if (!is_hooked(*module)) return module->packed(packing, packed...);
  return packing.pack(module->forward(packing.unpack(packed)..., packing.pass()));
}

}  // namespace thaw::detail
