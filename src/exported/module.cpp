#include "exported/module.h"

#include <c10/core/InferenceMode.h>

#include "exported/precision.h"

namespace thaw::detail::exported {

ModulePart::ModulePart(torch::nn::Module& module, std::shared_ptr<Instance> instance, size_t index)
    : instance_(std::move(instance)), index_(index), site_(module, typeid(module)) {
  const Program& program = *instance_->program;
  std::string name;
  for (const std::string_view part : split(program.modules[index].python_class)) {
    name.append(name.empty() ? "" : "::").append(part);
  }
  set_name(module, name.empty() ? "Module" : name);
  instance_->modules[index] = &module;
  instance_->hook_sites[index] = &site_;

  for (size_t i = 0; i < program.weights.size(); ++i) {
    const Weight& weight = program.weights[i];
    if (weight.module != index) continue;
    weights_.push_back(i);
    const at::Tensor& tensor = instance_->weights[i];
    if (weight.kind == Weight::Kind::parameter) {
      module.register_parameter(std::string(last_segment(weight.path)), tensor,
                                tensor.requires_grad());
    } else if (weight.kind != Weight::Kind::constant) {
      module.register_buffer(std::string(last_segment(weight.path)), tensor);
    }
  }
}

bool ModulePart::is_container() const {
  const auto& modules = instance_->program->modules;
  return index_ != 0 && modules[index_].python_class.empty() &&
         std::ranges::count(modules, index_, &ModuleInfo::parent) > 0;
}

// One that the forward writes to is saved all the same, or no resume would be exact.
bool ModulePart::is_transient(std::string_view buffer) const {
  return std::ranges::any_of(weights_, [&](size_t index) {
    const Weight& weight = instance_->program->weights[index];
    return weight.kind == Weight::Kind::transient_buffer && !weight.is_written &&
           last_segment(weight.path) == buffer;
  });
}

void ModulePart::check_mode(bool training) const {
  if (!training || instance_->program->was_training != false) return;
  fail("ExportedModel::train", "the model was exported in eval mode, which leaves out dropout in ",
       "attention and all else that only training does. Call model.train() before the export, and ",
       "if only some layers were in eval mode, ", declaring_the_mode,
       ". In eval mode it still has gradients.");
}

void ModulePart::convert(std::optional<at::Device> device, std::optional<at::ScalarType> dtype,
                         bool non_blocking) {
  const Program& program = *instance_->program;
  const at::NoGradGuard no_gradients;
  if (device && index_ == 0) instance_->device = *device;
  for (const size_t index : weights_) {
    const Weight& weight = program.weights[index];
    at::Tensor& tensor = instance_->weights[index];
    at::ScalarType wanted = tensor.scalar_type();
    if (dtype && tensor.is_floating_point()) {
      // A table that is only read, as of rotary frequencies, keeps its precision.
      const bool follows = weight.kind == Weight::Kind::parameter || weight.is_written;
      wanted = follows ? *dtype : widened(program.graph.values[weight.value].dtype.value(), *dtype);
    }
    tensor.set_data(tensor.to(device.value_or(tensor.device()), wanted, non_blocking));
    if (tensor.grad().defined()) tensor.mutable_grad() = tensor.grad().to(tensor.options());
  }
  for (const at::Tensor& tensor : instance_->modules[index_]->Module::parameters(false)) {
    if (!device || !is_adapter_parameter(tensor)) continue;
    tensor.set_data(tensor.to(*device, non_blocking));
    if (tensor.grad().defined()) tensor.mutable_grad() = tensor.grad().to(*device);
  }
}

}  // namespace thaw::detail::exported
