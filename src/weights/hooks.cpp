#include <set>

#include <thaw/core/tree.h>
#include <thaw/weights/hooks.h>

#include "core/selection.h"
#include "weights/hook_registry.h"

namespace thaw {
namespace {

LoadHookHandle attach_to_selected(std::string_view caller, const ModuleRef& model,
                                  const Selector& modules, detail::LoadCallback callback) {
  const auto shared = std::make_shared<const detail::LoadCallback>(std::move(callback));
  std::set<const void*> seen;  // A module may have several names.
  for (const auto& [_, module] : detail::select_modules(caller, model, modules)) {
    if (seen.insert(module.identity()).second) detail::attach_load_callback(module, shared);
  }
  return LoadHookHandle(shared);
}

}  // namespace

LoadHookHandle before_load(const ModuleRef& model, const Selector& modules,
                           LoadHook<StateDict> hook) {
  return attach_to_selected("before_load", model, modules, {.before = std::move(hook)});
}

LoadHookHandle after_load(const ModuleRef& model, const Selector& modules,
                          LoadHook<LoadReport> hook) {
  return attach_to_selected("after_load", model, modules, {.after = std::move(hook)});
}

}  // namespace thaw
