#include "hooks/hook_all.h"

#include <cstdlib>
#include <map>
#include <mutex>

#include <c10/util/Type.h>

#include <thaw/core/module_ref.h>
#include <thaw/hooks/invocation.h>

#include "compat/plain_holders.h"
#include "core/messages.h"

namespace thaw::detail {
namespace {

struct Obstacles {
  static Obstacles& get() {
    static Obstacles all;
    return all;
  }

  std::mutex mutex;
  /// By the mangled name of a pointer to the class.
  std::map<std::string, std::string> by_pointer;
};

}  // namespace

bool note_module_class(const std::type_info& pointer, const char* obstacle) noexcept {
  auto& [mutex, by_pointer] = Obstacles::get();
  const std::lock_guard lock(mutex);
  if (obstacle != nullptr) return by_pointer.emplace(pointer.name(), obstacle).second;
  const auto file = find_plain_holder(pointer);
  if (!file) return true;
  log(LogLevel::error, "only a part of this program is compiled with thaw::hook_all. ",
      quote(*file), " also makes a ", c10::demangle(pointer.name() + 1),
      " that is not hookable, by a plain ",
      "TORCH_MODULE or a plain `new`. Link thaw::hook_all to every target that uses that class.");
  std::_Exit(EXIT_FAILURE);
}

std::optional<std::string> hook_all_obstacle(const std::type_info& type) {
  auto& [mutex, by_pointer] = Obstacles::get();
  const std::lock_guard lock(mutex);
  const auto found = by_pointer.find(concat('P', type.name()));
  return found == by_pointer.end() ? std::nullopt : std::optional(found->second);
}

void refuse_plain_module(const torch::nn::Module& module) {
  const std::string type = ModuleRef(module).type_name();
  fail("hook_all", "this ", type, "Impl was not made by its holder, and so is not hookable. Write ",
       type, "(arguments) in place of std::make_shared<", type, "Impl>(arguments).");
}

bool is_hook_owner(const torch::nn::Module& module) {
  return dynamic_cast<const HookOwner*>(&module) != nullptr;
}

}  // namespace thaw::detail
