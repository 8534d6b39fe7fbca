#include <algorithm>

#include <torch/csrc/jit/api/module.h>

#include <thaw/core/tree.h>

#include "core/messages.h"
#include "core/paths.h"
#include "core/selection.h"

namespace thaw {
namespace {

using detail::fail;
using detail::join_path;
using detail::quote;

enum class TensorKind { parameter, buffer };

std::vector<std::string> names_of(const std::vector<NamedModule>& modules) {
  std::vector<std::string> names;
  names.reserve(modules.size());
  for (const auto& entry : modules) names.push_back(entry.name);
  return names;
}

void append_modules(const NamedModule& parent, std::vector<NamedModule>& modules) {
  modules.push_back(parent);
  for (const auto& [name, child] : named_children(parent.module)) {
    append_modules({join_path(parent.name, name), child}, modules);
  }
}

void append_own_tensors(const NamedModule& owner, TensorKind kind, StateDict& tensors) {
  const auto append = [&](const std::string& name, const at::Tensor& tensor) {
    if (tensor.defined()) tensors.insert(join_path(owner.name, name), tensor);
  };
  const bool parameters = kind == TensorKind::parameter;
  if (const auto* eager = owner.module.eager()) {
    for (const auto& item :
         parameters ? eager->named_parameters(false) : eager->named_buffers(false)) {
      append(item.key(), item.value());
    }
  } else if (parameters) {
    for (const auto& item : owner.module.script()->named_parameters(false))
      append(item.name, item.value);
  } else {
    for (const auto& item : owner.module.script()->named_buffers(false))
      append(item.name, item.value);
  }
}

StateDict named_tensors(const ModuleRef& model, TensorKind kind, bool recurse) {
  StateDict tensors;
  for (const auto& owner : recurse ? named_modules(model) : std::vector<NamedModule>{{"", model}}) {
    append_own_tensors(owner, kind, tensors);
  }
  return tensors;
}

std::string describe_path(std::string_view path) {
  return path.empty() ? "the model" : quote(path);
}

ModuleRef descend(std::string_view caller, ModuleRef module, std::string_view path) {
  std::string walked;
  for (const auto segment : detail::split(path)) {
    const auto children = named_children(module);
    const auto child = std::ranges::find(children, segment, &NamedModule::name);
    if (child == children.end()) {
      fail(caller, describe_path(walked), " has no submodule ", quote(segment), ".",
           detail::suggest(segment, names_of(children)));
    }
    module = child->module;
    walked = join_path(walked, segment);
  }
  return module;
}

at::Tensor get_tensor(std::string_view caller, const ModuleRef& model, std::string_view path,
                      TensorKind kind) {
  const auto owner = detail::parent_path(path);
  const auto name = detail::last_segment(path);
  const StateDict own = named_tensors(descend(caller, model, owner), kind, false);
  if (const auto* tensor = own.find(name)) return *tensor;
  fail(caller, describe_path(owner), " has no ",
       kind == TensorKind::parameter ? "parameter " : "buffer ", quote(name), ".",
       detail::suggest(name, own.names()));
}

}  // namespace

std::vector<NamedModule> named_children(const ModuleRef& model) {
  std::vector<NamedModule> children;
  if (const auto* eager = model.eager()) {
    for (const auto& child : eager->named_children())
      children.push_back({child.key(), child.value()});
  } else {
    for (const auto& child : model.script()->named_children())
      children.push_back({child.name, child.value});
  }
  return children;
}

std::vector<NamedModule> named_modules(const ModuleRef& model) {
  std::vector<NamedModule> modules;
  append_modules({"", model}, modules);
  return modules;
}

StateDict named_parameters(const ModuleRef& model, bool recurse) {
  return named_tensors(model, TensorKind::parameter, recurse);
}

StateDict named_buffers(const ModuleRef& model, bool recurse) {
  return named_tensors(model, TensorKind::buffer, recurse);
}

ModuleRef get_submodule(const ModuleRef& model, std::string_view path) {
  return descend("get_submodule", model, path);
}

at::Tensor get_parameter(const ModuleRef& model, std::string_view path) {
  return get_tensor("get_parameter", model, path, TensorKind::parameter);
}

at::Tensor get_buffer(const ModuleRef& model, std::string_view path) {
  return get_tensor("get_buffer", model, path, TensorKind::buffer);
}

std::vector<NamedModule> select_modules(const ModuleRef& model, const Selector& selector) {
  return detail::select_modules("select_modules", model, selector);
}

StateDict select_parameters(const ModuleRef& model, const Selector& selector) {
  return detail::select_parameters("select_parameters", model, selector);
}

detail::Selection detail::selection_of(const std::vector<NamedModule>& modules) {
  return {names_of(modules), "module"};
}

std::vector<NamedModule> detail::select_modules(std::string_view caller, const ModuleRef& model,
                                                const Selector& selector) {
  const auto modules = named_modules(model);
  std::vector<NamedModule> selected;
  for (const size_t i : selection_of(modules).select(caller, selector, Selection::Reach::matches)) {
    selected.push_back(modules[i]);
  }
  return selected;
}

StateDict detail::select_parameters(std::string_view caller, const ModuleRef& model,
                                    const Selector& selector) {
  const StateDict parameters = named_parameters(model);
  const auto names = parameters.names();
  // "No parameter matches" would send the user looking for a typo that is not there.
  const auto modules = names_of(named_modules(model));
  if (std::ranges::find(modules, selector.text()) != modules.end() &&
      std::ranges::none_of(names, [&](const auto& name) { return selector.covers(name); })) {
    fail(caller, describe_path(selector.text()), " has no parameters.");
  }
  StateDict selected;
  for (const size_t i :
       Selection(names, "parameter").select(caller, selector, Selection::Reach::covers)) {
    selected.insert(names[i], parameters.at(names[i]));
  }
  return selected;
}

at::ScalarType dtype_of(const ModuleRef& model) {
  for (const auto kind : {TensorKind::parameter, TensorKind::buffer}) {
    for (const auto& [_, tensor] : named_tensors(model, kind, true)) {
      if (tensor.is_floating_point()) return tensor.scalar_type();
    }
  }
  return c10::get_default_dtype_as_scalartype();
}

at::Device device_of(const ModuleRef& model) {
  for (const auto kind : {TensorKind::parameter, TensorKind::buffer}) {
    const StateDict tensors = named_tensors(model, kind, true);
    if (!tensors.empty()) return tensors.begin()->second.device();
  }
  return at::kCPU;
}

}  // namespace thaw
