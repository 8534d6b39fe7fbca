#include "weights/hook_runner.h"

#include <algorithm>
#include <utility>

#include <thaw/core/tree.h>
#include <thaw/formats/loadable.h>

#include "formats/entries.h"
#include "weights/hook_registry.h"

namespace thaw::detail {
namespace {

constexpr std::vector<std::string> LoadReport::* report_lists[] = {
    &LoadReport::loaded, &LoadReport::missing, &LoadReport::unexpected, &LoadReport::mismatched,
    &LoadReport::skipped};

/// Replaces what lies under `path` with `part`, in the place of its first entry.
void splice_weights(StateDict& weights, std::string_view path, StateDict part) {
  StateDict result;
  result.metadata() = std::move(part.metadata());
  const auto insert_part = [&] {
    for (const auto& [name, tensor] : std::exchange(part, {})) {
      result.set(join_path(path, name), tensor);
    }
  };
  for (const auto& [name, tensor] : weights) {
    if (is_within(name, path)) {
      insert_part();
    } else {
      result.insert(name, tensor);
    }
  }
  insert_part();
  weights = std::move(result);
}

LoadReport report_under(const LoadReport& report, std::string_view path) {
  LoadReport part;
  for (const auto list : report_lists) {
    for (const auto& name : report.*list) {
      if (is_within(name, path)) (part.*list).emplace_back(relative_path(name, path));
    }
  }
  return part;
}

void splice_report(LoadReport& report, std::string_view path, LoadReport part) {
  const auto inside = [&](const std::string& name) { return is_within(name, path); };
  for (const auto list : report_lists) {
    auto& names = report.*list;
    const auto place = std::ranges::find_if(names, inside) - names.begin();
    std::erase_if(names, inside);
    for (auto& name : part.*list) name = join_path(path, name);
    names.insert(names.begin() + place, (part.*list).begin(), (part.*list).end());
  }
}

void run_after_load_under(const NamedModule& parent, LoadReport& report) {
  for (const auto& [name, child] : named_children(parent.module)) {
    run_after_load_under({join_path(parent.name, name), child}, report);
  }
  for (const auto& entry : load_callbacks_of(parent.module)) {
    if (const auto callback = entry.lock(); callback && callback->after) {
      LoadReport part = report_under(report, parent.name);
      callback->after(parent.module, part);
      splice_report(report, parent.name, std::move(part));
    }
  }
}

}  // namespace

void run_before_load(const ModuleRef& model, StateDict& weights) {
  for (const auto& [path, module] : named_modules(model)) {
    const auto callbacks = load_callbacks_of(module);
    const auto* loadable = dynamic_cast<const Loadable*>(module.eager());
    if (callbacks.empty() && loadable == nullptr) continue;
    StateDict part = entries_under(weights, path);
    for (const auto& entry : callbacks) {
      if (const auto callback = entry.lock(); callback && callback->before) {
        callback->before(module, part);
      }
    }
    if (loadable != nullptr) loadable->before_load(part);
    splice_weights(weights, path, std::move(part));
  }
}

bool has_after_load_hooks(const ModuleRef& model) {
  for (const auto& [_, module] : named_modules(model)) {
    for (const auto& entry : load_callbacks_of(module)) {
      if (const auto callback = entry.lock(); callback && callback->after) return true;
    }
  }
  return false;
}

void run_after_load(const ModuleRef& model, LoadReport& report) {
  run_after_load_under({"", model}, report);
}

}  // namespace thaw::detail
