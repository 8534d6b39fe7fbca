#include "adapt/file_names.h"

#include <set>

#include <thaw/core/python_names.h>
#include <thaw/core/tree.h>

#include "core/paths.h"

namespace thaw::detail::lora {

FileNames::FileNames(const ModuleRef& model) {
  // The outermost module that renames its parts speaks for all under it.
  const PythonNames* renamer = nullptr;
  std::string root;
  std::set<std::string, std::less<>> all;
  for (const auto& [path, module] : named_modules(model)) {
    if (renamer == nullptr || !is_within(path, root)) {
      renamer = dynamic_cast<const PythonNames*>(module.eager());
      root = path;
    }
    std::string python = path;
    if (renamer != nullptr && path != root) {
      python =
          join_path(root, renamer->python_path(path.substr(root.empty() ? 0 : root.size() + 1)));
    }
    to_python_.emplace(path, python);
    const bool has_tensors =
        !named_parameters(module, false).empty() || !named_buffers(module, false).empty();
    if (has_tensors) from_python_.emplace(python, path);
    if (!has_tensors && renamer != nullptr) continue;
    for (std::string_view above = python; !above.empty(); above = parent_path(above)) {
      all.emplace(above);
    }
  }
  python_paths_.assign(all.begin(), all.end());
}

std::string FileNames::of_tensor(const std::string& name) const {
  return join_path(of_module(std::string(parent_path(name))), last_segment(name));
}

const std::string* FileNames::find_module(const std::string& python_path) const {
  const auto found = from_python_.find(python_path);
  return found != from_python_.end() ? &found->second : nullptr;
}

}  // namespace thaw::detail::lora
