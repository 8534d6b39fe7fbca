#include "compat/tensor_note.h"

#include <torch/csrc/autograd/variable.h>

namespace thaw::detail {
namespace {

/// The one place where a tensor keeps an object of ours is its list of gradient hooks.
struct NoteHook {
  at::TensorBase operator()(const at::TensorBase& /*gradient*/) const { return {}; }

  const std::type_info* type;
  std::any value;
};

}  // namespace

std::any* find_note(const at::Tensor& leaf, const std::type_info& type, bool create) {
  namespace autograd = torch::autograd::impl;
  const auto* meta = autograd::get_autograd_meta(leaf);
  if (meta == nullptr || !meta->cpp_hooks_list_) {
    if (!create) return nullptr;
    autograd::create_cpp_hook(leaf);
  }
  auto& hooks = *autograd::get_autograd_meta(leaf)->cpp_hooks_list_;
  for (auto& hook : hooks) {
    auto* note = hook.target<NoteHook>();
    if (note != nullptr && *note->type == type) return &note->value;
  }
  return create ? &hooks.emplace_back(NoteHook{&type}).target<NoteHook>()->value : nullptr;
}

}  // namespace thaw::detail
