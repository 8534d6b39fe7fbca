// What a model's modules and tensors are called in Python, and so in an adapter's files.
#pragma once

#include <map>
#include <string>
#include <vector>

#include <thaw/core/module_ref.h>

namespace thaw::detail::lora {

/// Ahead of every name in adapter_model.safetensors.
inline constexpr std::string_view peft_prefix = "base_model.model.";
/// PEFT moves an adapted layer into a child of this name.
inline constexpr std::string_view peft_base_layer = "base_layer";

class FileNames {
 public:
  explicit FileNames(const ModuleRef& model);

  const std::string& of_module(const std::string& path) const { return to_python_.at(path); }
  std::string of_tensor(const std::string& name) const;
  /// The model's path of the module that has this one in Python and has tensors. Null if none has.
  const std::string* find_module(const std::string& python_path) const;
  /// Those of all modules.
  const std::vector<std::string>& python_paths() const { return python_paths_; }

 private:
  std::map<std::string, std::string> to_python_, from_python_;
  std::vector<std::string> python_paths_;
};

}  // namespace thaw::detail::lora
