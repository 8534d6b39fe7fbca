#include "hooks/hook_all.h"

#include <map>
#include <mutex>
#include <string_view>

#include <thaw/compat/bare_class.h>
#include <thaw/hooks/invocation.h>

#include "core/messages.h"

namespace thaw::detail {
namespace {

/// By mangled name, which is the same in every library of the process.
struct NotedClasses {
  static NotedClasses& get() {
    static auto* const all = new NotedClasses;  // Outlives static modules.
    return *all;
  }

  std::mutex mutex;
  std::map<std::string, std::string> obstacle_by_pointer;
  std::map<std::string, const std::type_info*, std::less<>> bare_by_hookable;
};

}  // namespace

bool note_plain_class(const std::type_info& pointer, const char* obstacle) noexcept {
  auto& [mutex, obstacles, _] = NotedClasses::get();
  const std::lock_guard lock(mutex);
  return obstacles.emplace(pointer.name(), obstacle).second;
}

bool note_hookable_class(const std::type_info& hookable, const std::type_info& bare) noexcept {
  auto& [mutex, obstacles, bare_classes] = NotedClasses::get();
  const std::lock_guard lock(mutex);
  obstacles.emplace(concat('P', bare.name()),
                    "this one was not made by its holder, but by std::make_shared, on the stack, "
                    "or in code that is not linked to thaw::hook_all");
  bare_classes.insert_or_assign(hookable.name(), &bare);
  return true;
}

const std::type_info* bare_class_of(const std::type_info& hookable) noexcept {
  const std::string_view name = hookable.name();
  if (!name.starts_with("N4thaw8HookableI")) return nullptr;  // Every failed cast comes here.
  auto& [mutex, _, bare_classes] = NotedClasses::get();
  const std::lock_guard lock(mutex);
  const auto found = bare_classes.find(name);
  return found == bare_classes.end() ? nullptr : found->second;
}

std::optional<std::string> hook_all_obstacle(const std::type_info& type) {
  auto& [mutex, obstacles, _] = NotedClasses::get();
  const std::lock_guard lock(mutex);
  const auto found = obstacles.find(concat('P', type.name()));
  return found == obstacles.end() ? std::nullopt : std::optional(found->second);
}

const HookSite* hook_site_of(const torch::nn::Module& module) {
  const auto* owner = dynamic_cast<const HookOwner*>(&module);
  return owner != nullptr ? &owner->thaw_hook_site() : nullptr;
}

}  // namespace thaw::detail
