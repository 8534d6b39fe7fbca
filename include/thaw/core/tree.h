// Walking and searching a module tree by dotted path.
//
// Tensors are the model's own, not copies. A module or tensor that is registered twice appears
// under each of its names. Nothing here changes the model.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <thaw/core/api.h>
#include <thaw/core/module_ref.h>
#include <thaw/core/selector.h>
#include <thaw/core/state_dict.h>

namespace thaw {

struct NamedModule {
  std::string name;
  ModuleRef module;
};

THAW_API std::vector<NamedModule> named_children(const ModuleRef& model);
/// The root, named "", then every module under it, each before its children.
THAW_API std::vector<NamedModule> named_modules(const ModuleRef& model);
THAW_API StateDict named_parameters(const ModuleRef& model, bool recurse = true);
THAW_API StateDict named_buffers(const ModuleRef& model, bool recurse = true);

/// The empty path is the root. An error says which segment failed.
THAW_API ModuleRef get_submodule(const ModuleRef& model, std::string_view path);
THAW_API at::Tensor get_parameter(const ModuleRef& model, std::string_view path);
THAW_API at::Tensor get_buffer(const ModuleRef& model, std::string_view path);

/// In the order of the tree. A term that matches nothing is an error.
THAW_API std::vector<NamedModule> select_modules(const ModuleRef& model, const Selector& selector);
THAW_API StateDict select_parameters(const ModuleRef& model, const Selector& selector);

/// The dtype of the first floating-point parameter, else buffer, else libtorch's default.
THAW_API at::ScalarType dtype_of(const ModuleRef& model);
/// The device of the first parameter, else buffer, else the CPU.
THAW_API at::Device device_of(const ModuleRef& model);

}  // namespace thaw
