#include "parallel/model_tensors.h"

#include <unordered_set>

#include "compat/tree_digest.h"
#include "core/digest.h"
#include "core/identity.h"
#include "core/messages.h"
#include "core/paths.h"
#include "core/trainable.h"

namespace thaw::detail {

ModelTensors::ModelTensors(const ModuleRef& model) : tree_(tree_digest(model)) {
  const auto add_parameter = [&](Entry entry) {
    if (!positions_.emplace(identity_of(entry.tensor), parameters_.size()).second) return;
    parameters_.push_back(std::move(entry));
  };
  std::unordered_set<const void*> seen_buffers;
  for (const auto& [path, module] : named_modules(model)) {
    for (const auto& [name, parameter] : named_parameters(module, false)) {
      const bool is_table = parameter.dim() == 2 && module.type_name().starts_with("Embedding");
      add_parameter({join_path(path, name), parameter, is_table});
      // The rows of a TrainableTokens, whether or not the model holds its module.
      const auto* redirect = GradientRedirect::of(parameter);
      for (size_t i = 0; redirect != nullptr && i < redirect->receivers.size(); ++i) {
        add_parameter({concat(join_path(path, name), "[token ", i, "]"), redirect->receivers[i]});
      }
    }
    for (const auto& [name, buffer] : named_buffers(module, false)) {
      if (!seen_buffers.insert(identity_of(buffer)).second) continue;
      buffers_.push_back(
          {.name = join_path(path, name), .tensor = buffer, .module = modules_.size()});
    }
    modules_.push_back(module);
  }
  for (const auto* list : {&parameters_, &buffers_}) {
    for (const Entry& entry : *list) {
      description_ += concat(entry.name, " ", entry.tensor.sizes(), " ", entry.tensor.scalar_type(),
                             entry.is_table ? " table\n" : "\n");
    }
  }
  hash_ = Digest().add(description_).value();
  forms_ = forms();
}

std::vector<int64_t> ModelTensors::forms() const {
  std::vector<int64_t> all;
  const auto add = [&](const at::Tensor& tensor) {
    all.insert(all.end(), {reinterpret_cast<intptr_t>(identity_of(tensor)),
                           static_cast<int64_t>(tensor.scalar_type()), tensor.dim()});
    all.insert(all.end(), tensor.sizes().begin(), tensor.sizes().end());
  };
  for (const Entry& entry : parameters_) {
    add(entry.tensor);
    if (const auto* redirect = GradientRedirect::of(entry.tensor)) {
      for (const at::Tensor& receiver : redirect->receivers) add(receiver);
    }
  }
  // TorchScript may give a module another buffer in any forward.
  for (const ModuleRef& module : modules_) {
    for (const auto& [_, buffer] : named_buffers(module, false)) add(buffer);
  }
  return all;
}

bool ModelTensors::describes(const ModuleRef& model) const {
  return tree_digest(model) == tree_ && forms() == forms_;
}

std::optional<size_t> ModelTensors::position_of(const at::Tensor& parameter) const {
  const auto found = positions_.find(identity_of(parameter));
  return found == positions_.end() ? std::nullopt : std::optional(found->second);
}

std::vector<size_t> ModelTensors::live_buffers() const {
  std::vector<size_t> live;
  for (size_t i = 0; i < buffers_.size(); ++i) {
    if (modules_[buffers_[i].module].is_training()) live.push_back(i);
  }
  return live;
}

}  // namespace thaw::detail
