#include <torch/csrc/jit/api/module.h>

#include <thaw/core/module_ref.h>

#include "core/messages.h"

namespace thaw {

ModuleRef::ModuleRef(const torch::nn::Module* module)
    // A const module hands out its tensors and children as mutable anyway.
    : eager_(const_cast<torch::nn::Module*>(module)) {
  if (module == nullptr)
    detail::fail("ModuleRef", "the model is an empty holder or a null pointer.");
}

ModuleRef::ModuleRef(const torch::jit::Module& module)
    : script_(std::make_shared<torch::jit::Module>(module)) {}

const void* ModuleRef::identity() const {
  return eager_ != nullptr ? static_cast<const void*>(eager_) : script_->_ivalue().get();
}

std::string ModuleRef::type_name() const {
  if (script_) return script_->type()->name()->name();
  std::string_view name = eager_->name();
  name = name.substr(0, name.find('<'));
  name.remove_prefix(name.rfind(':') + 1);
  if (name.size() > 4 && name.ends_with("Impl")) name.remove_suffix(4);
  return std::string(name);
}

bool ModuleRef::is_training() const {
  // A module that torch.jit.freeze has been through has no mode, and acts as in eval mode.
  return script_ ? script_->attr("training", false).toBool() : eager_->is_training();
}

void ModuleRef::train(bool on) const {
  if (eager_ != nullptr) return eager_->train(on);
  for (auto module : script_->modules()) {
    if (module.hasattr("training")) module.setattr("training", on);
  }
}

void StoredModuleRef::check_has_other_owner() const {
  if (eager()->weak_from_this().use_count() != 1) return;
  detail::fail("ModuleRef", "this ", type_name(), " is a temporary, and would be destroyed while ",
               "it is still in use. Keep it in a variable.");
}

}  // namespace thaw
