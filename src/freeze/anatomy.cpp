#include "freeze/anatomy.h"

#include <algorithm>
#include <cctype>

#include <thaw/core/tree.h>

#include "core/messages.h"
#include "core/paths.h"
#include "core/selection.h"

namespace thaw::detail {

bool is_norm_layer(const ModuleRef& module) {
  const std::string type = module.type_name();
  const size_t at = type.rfind("Norm");
  return at != std::string::npos && std::islower(static_cast<unsigned char>(type[at + 4])) == 0 &&
         named_children(module).empty();
}

bool is_bias(std::string_view parameter_name) {
  const auto name = last_segment(parameter_name);
  return name == "bias" || name.starts_with("bias_") || name.ends_with("_bias");
}

std::string_view layer_of(const Selector& layers, std::string_view path) {
  std::string_view layer;
  for (; !path.empty(); path = parent_path(path)) {
    if (layers.matches(path)) layer = path;
  }
  return layer;
}

std::vector<std::string> find_layers(std::string_view caller, const ModuleRef& model,
                                     const Selector& layers) {
  check_selects_parameters(caller, model, layers);
  std::vector<std::string> found;
  for (const auto& [name, _] : named_parameters(model)) {
    if (!layers.covers(name)) continue;
    const auto layer = layer_of(layers, name);
    if (found.empty() || found.back() != layer) found.emplace_back(layer);
  }
  return found;
}

void check_selects_parameters(std::string_view caller, const ModuleRef& model,
                              const Selector& selector) {
  std::vector<std::string> paths = named_parameters(model).names();
  const size_t parameters = paths.size();
  for (const auto& entry : named_modules(model)) paths.push_back(entry.name);
  const auto selected =
      Selection::among(caller, paths, selector, Selection::Reach::covers, "module or parameter");
  if (selected.front() >= parameters) fail(caller, quote(selector.text()), " has no parameters.");
}

}  // namespace thaw::detail
