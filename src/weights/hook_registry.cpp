#include "weights/hook_registry.h"

#include <map>
#include <mutex>

#include "core/weak_module.h"

namespace thaw::detail {
namespace {

struct Attachment {
  ModuleLife module;  // Tells it from a later one at the same address.
  std::weak_ptr<const LoadCallback> callback;
};

struct Attachments {
  static Attachments& instance() {
    static Attachments attachments;
    return attachments;
  }

  std::mutex mutex;
  std::multimap<const void*, Attachment> by_module;
};

}  // namespace

void attach_load_callback(const ModuleRef& module, std::weak_ptr<const LoadCallback> callback) {
  auto& [mutex, by_module] = Attachments::instance();
  const std::scoped_lock lock(mutex);
  std::erase_if(by_module, [](const auto& entry) { return entry.second.callback.expired(); });
  by_module.emplace(module.identity(), Attachment{ModuleLife(module), std::move(callback)});
}

std::vector<std::weak_ptr<const LoadCallback>> load_callbacks_of(const ModuleRef& module) {
  auto& [mutex, by_module] = Attachments::instance();
  const std::scoped_lock lock(mutex);
  std::vector<std::weak_ptr<const LoadCallback>> callbacks;
  for (auto [entry, end] = by_module.equal_range(module.identity()); entry != end; ++entry) {
    if (!entry->second.module.has_ended()) callbacks.push_back(entry->second.callback);
  }
  return callbacks;
}

}  // namespace thaw::detail
