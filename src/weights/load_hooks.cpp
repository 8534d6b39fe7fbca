#include "weights/load_hooks.h"

#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

#include <thaw/core/tree.h>
#include <thaw/formats/loadable.h>
#include <thaw/weights/hooks.h>

#include "core/selection.h"
#include "core/weak_module.h"
#include "formats/entries.h"

namespace thaw::detail {
namespace {

/// One of the two is set.
struct LoadCallback {
  std::function<void(const ModuleRef&, StateDict&)> before;
  std::function<void(const ModuleRef&, LoadReport&)> after;
};

struct Attachment {
  ModuleLife module;  // Tells it from a later one at the same address.
  std::weak_ptr<const LoadCallback> callback;
};

/// libtorch's modules have no room for load hooks, so they are kept on the side. A callback is on a
/// module for as long as both live, and neither is kept alive.
struct Attachments {
  static Attachments& instance() {
    static Attachments attachments;
    return attachments;
  }

  std::mutex mutex;
  std::multimap<const void*, Attachment> by_module;
};

LoadHookHandle attach_to_selected(std::string_view caller, const ModuleRef& model,
                                  const Selector& selector, LoadCallback callback) {
  const auto shared = std::make_shared<const LoadCallback>(std::move(callback));
  const auto modules = select_modules(caller, model, selector);
  auto& [mutex, by_module] = Attachments::instance();
  const std::scoped_lock lock(mutex);
  std::erase_if(by_module, [](const auto& entry) { return entry.second.callback.expired(); });
  std::set<const void*> seen;  // A module may have several names.
  for (const auto& [_, module] : modules) {
    if (!seen.insert(module.identity()).second) continue;
    by_module.emplace(module.identity(), Attachment{ModuleLife(module), shared});
  }
  return LoadHookHandle(shared);
}

/// In the order in which they were attached.
std::vector<std::weak_ptr<const LoadCallback>> load_callbacks_of(const ModuleRef& module) {
  auto& [mutex, by_module] = Attachments::instance();
  const std::scoped_lock lock(mutex);
  std::vector<std::weak_ptr<const LoadCallback>> callbacks;
  for (auto [entry, end] = by_module.equal_range(module.identity()); entry != end; ++entry) {
    if (!entry->second.module.has_ended()) callbacks.push_back(entry->second.callback);
  }
  return callbacks;
}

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

namespace thaw {

LoadHookHandle before_load(const ModuleRef& model, const Selector& modules,
                           LoadHook<StateDict> hook) {
  return detail::attach_to_selected("before_load", model, modules, {.before = std::move(hook)});
}

LoadHookHandle after_load(const ModuleRef& model, const Selector& modules,
                          LoadHook<LoadReport> hook) {
  return detail::attach_to_selected("after_load", model, modules, {.after = std::move(hook)});
}

}  // namespace thaw
