#include <algorithm>
#include <map>
#include <mutex>
#include <set>

#include <thaw/inspect/summary.h>

#include "core/identity.h"
#include "core/messages.h"
#include "inspect/dry_run.h"
#include "inspect/watch.h"

namespace thaw {
namespace {

std::vector<NamedModule> listed_modules(const ModuleRef& model, const SummaryOptions& options) {
  std::vector<NamedModule> modules = named_modules(model);
  if (!options.depth) return modules;
  const int64_t depth = *options.depth;
  if (depth < 0) detail::fail("summary", "the depth is ", depth, ", and cannot be negative.");
  std::erase_if(modules, [&](const NamedModule& entry) {
    return !entry.name.empty() && std::ranges::count(entry.name, '.') >= depth;
  });
  return modules;
}

ModuleSummary summarise(const NamedModule& entry, const detail::Router& router) {
  ModuleSummary row{
      .name = entry.name, .type = entry.module.type_name(), .route = router.route(entry.module)};
  std::set<const void*> counted;
  for (const auto& [_, parameter] : named_parameters(entry.module)) {
    if (!counted.insert(detail::identity_of(parameter)).second) continue;
    row.parameters += parameter.numel();
    if (parameter.requires_grad()) row.trainable += parameter.numel();
  }
  return row;
}

}  // namespace

Summary summary(const ModuleRef& model, const SummaryOptions& options) {
  const detail::Router router(model);
  Summary result;
  for (const NamedModule& entry : listed_modules(model, options)) {
    result.modules.push_back(summarise(entry, router));
  }
  return result;
}

Summary summary(const ModuleRef& model, const std::function<void()>& forward,
                const SummaryOptions& options) {
  if (!forward) detail::fail("summary", "the forward function is empty.");
  Summary result = summary(model, options);
  const std::vector<NamedModule> modules = listed_modules(model, options);
  std::multimap<const void*, ModuleSummary*> rows;  // A shared module has one under each name.
  for (size_t i = 0; i < modules.size(); ++i) {
    rows.emplace(modules[i].module.identity(), &result.modules[i]);
  }

  std::mutex mutex;
  const auto record = [&](const Call& call, const Tensors& outputs) {
    const std::lock_guard lock(mutex);
    for (auto [entry, last] = rows.equal_range(call.module_ref().identity()); entry != last;
         ++entry) {
      ModuleSummary& row = *entry->second;
      if (row.calls++ > 0) continue;
      for (const at::Tensor& output : outputs) {
        if (output.defined() && !output.is_nested()) {
          row.output_shapes.push_back(output.sizes().vec());
        }
      }
    }
  };
  const auto hooks = detail::watch_outputs("summary", model, modules, record);
  detail::dry_run(model, forward);
  return result;
}

}  // namespace thaw
