#include "compat/tree_digest.h"

#include <torch/csrc/jit/api/module.h>

#include "compat/private_member.h"
#include "core/digest.h"

namespace thaw::detail {

THAW_PRIVATE_MEMBER(ModuleChildren, &torch::nn::Module::children_);
THAW_PRIVATE_MEMBER(ModuleParameters, &torch::nn::Module::parameters_);

namespace {

void add_tree(const torch::nn::Module& module, Digest& digest) {
  digest.add(&module);
  for (const auto& parameter : module.*member_pointer(ModuleParameters{})) {
    digest.add(parameter->unsafeGetTensorImpl());
  }
  for (const auto& child : module.*member_pointer(ModuleChildren{})) add_tree(**child, digest);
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

}  // namespace thaw::detail
