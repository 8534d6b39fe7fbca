#include "inspect/watch.h"

#include <set>

namespace thaw::detail {

std::vector<Attachment> watch_outputs(std::string_view caller, const ModuleRef& model,
                                      const std::vector<NamedModule>& modules,
                                      const std::function<void(const Call&, const Tensors&)>& look,
                                      bool is_incidental) {
  const Router router(model);
  const ErasedHook hook = erase_hook(look);
  std::vector<Attachment> attachments;
  std::set<const void*> seen;
  for (const auto& [name, module] : modules) {
    if (router.route(module) == HookRoute::none || !seen.insert(module.identity()).second) continue;
    attachments.push_back(router.attach(caller, {.stage = Stage::output,
                                                 .name = name,
                                                 .module = module,
                                                 .tensors = hook,
                                                 .is_incidental = is_incidental}));
  }
  return attachments;
}

}  // namespace thaw::detail
