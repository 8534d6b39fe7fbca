// What needs a module's private lists of tensors and children.
#include <torch/csrc/jit/api/module.h>

#include <thaw/compat/clone.h>

#include "compat/members.h"
#include "compat/private_member.h"
#include "compat/tree_digest.h"
#include "core/adapter.h"
#include "core/digest.h"

namespace thaw::detail {

THAW_PRIVATE_MEMBER(ModuleChildren, &torch::nn::Module::children_);
THAW_PRIVATE_MEMBER(ModuleParameters, &torch::nn::Module::parameters_);
THAW_PRIVATE_MEMBER(ModuleBuffers, &torch::nn::Module::buffers_);
THAW_PRIVATE_MEMBER(ModuleCloneInPlace, &torch::nn::Module::clone_);

namespace {

void add_tree(const torch::nn::Module& module, Digest& digest, bool with_adapter = true) {
  digest.add(&module);
  for (const auto& parameter : module.*member_pointer(ModuleParameters{})) {
    if (!with_adapter && is_adapter_parameter(*parameter)) continue;
    digest.add(parameter->unsafeGetTensorImpl());
  }
  for (const auto& child : module.*member_pointer(ModuleChildren{})) {
    add_tree(**child, digest, with_adapter);
  }
}

void add_tree(const c10::ivalue::Object& module, Digest& digest) {
  digest.add(&module);
  const auto type = module.type();
  for (size_t slot = 0; slot < module.slots().size(); ++slot) {
    const c10::IValue& value = module.getSlot(slot);
    if (value.isModule()) add_tree(value.toObjectRef(), digest);
    if (value.isTensor() && type->is_parameter(slot)) digest.add(value.unsafeToTensorImpl());
  }
}

}  // namespace

uint64_t tree_digest(const ModuleRef& model) {
  Digest digest;
  if (model.eager() != nullptr) {
    add_tree(*model.eager(), digest);
  } else {
    add_tree(*model.script()->_ivalue(), digest);
  }
  return digest.value();
}

uint64_t base_tree_digest(const torch::nn::Module& model) {
  Digest digest;
  add_tree(model, digest, /*with_adapter=*/false);
  return digest.value();
}

void add_parameter(torch::nn::Module& module, const std::string& name, const at::Tensor& tensor) {
  (module.*member_pointer(ModuleParameters{})).insert(name, tensor);
}

void remove_parameter(torch::nn::Module& module, const std::string& name) {
  auto& parameters = module.*member_pointer(ModuleParameters{});
  if (parameters.contains(name)) parameters.erase(name);
}

bool deepen_copy(const torch::nn::Module& original, torch::nn::Module& copy,
                 const std::function<void()>& reset, const std::optional<at::Device>& device) {
  refuse_adapted("clone", original);
  const at::NoGradGuard no_grad;
  const auto tensor_lists = {member_pointer(ModuleParameters{}), member_pointer(ModuleBuffers{})};
  const auto children = member_pointer(ModuleChildren{});
  for (const auto list : tensor_lists) (copy.*list).clear();
  (copy.*children).clear();
  reset();
  if ((copy.*children).size() != (original.*children).size()) return false;
  for (const auto list : tensor_lists) {
    if ((copy.*list).size() != (original.*list).size()) return false;
    for (const auto& entry : original.*list) {
      if (!entry->defined()) continue;
      const bool moves = device && entry->device() != *device;
      (copy.*list)[entry.key()].set_data(moves ? entry->to(*device) : entry->clone());
    }
  }
  for (const auto& child : original.*children) {
    std::invoke(member_pointer(ModuleCloneInPlace{}), (copy.*children)[child.key()], **child,
                device);
  }
  return true;
}

}  // namespace thaw::detail
