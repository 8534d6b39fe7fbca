// A module on the stack has no owner to ask. But like every module it has the weak pointer of
// enable_shared_from_this, and lets go of that when it is destroyed. So it is given a control block
// that owns nothing, and whose memory is freed at that moment.
#include "core/weak_module.h"

#include <mutex>
#include <unordered_map>

#include <torch/csrc/jit/api/module.h>

#include "core/messages.h"

namespace thaw::detail {
namespace {

struct UnownedModules {
  static UnownedModules& get() {
    static auto* const all = new UnownedModules;  // Outlives static modules.
    return *all;
  }

  std::recursive_mutex mutex;
  std::unordered_map<const void*, std::shared_ptr<const void>> lives;
};

template <class T>
struct LifeEndingAllocator {
  using value_type = T;

  explicit LifeEndingAllocator(const void* module) : module(module) {}
  template <class Other>
  LifeEndingAllocator(const LifeEndingAllocator<Other>& other) : module(other.module) {}

  T* allocate(size_t count) { return std::allocator<T>().allocate(count); }
  void deallocate(T* block, size_t count) {
    const std::lock_guard lock(UnownedModules::get().mutex);
    UnownedModules::get().lives.erase(module);
    std::allocator<T>().deallocate(block, count);
  }
  bool operator==(const LifeEndingAllocator&) const = default;

  const void* module;
};

std::shared_ptr<const void> life_of(torch::nn::Module& module) {
  if (auto owner = module.weak_from_this().lock()) return owner;
  auto& [mutex, lives] = UnownedModules::get();
  const std::lock_guard lock(mutex);
  if (!lives.contains(&module)) {
    const std::shared_ptr<torch::nn::Module> owns_nothing(
        &module, [](torch::nn::Module* /*module*/) {}, LifeEndingAllocator<char>(&module));
    lives[&module] = std::make_shared<char>();
  }
  return lives.at(&module);
}

}  // namespace

ModuleLife::ModuleLife(const ModuleRef& module) {
  if (module.eager() != nullptr) {
    eager_ = life_of(*module.eager());
  } else {
    script_.emplace(module.script()->_ivalue());
  }
}

}  // namespace thaw::detail

namespace thaw {

std::weak_ptr<const void> StoredModuleRef::watch_life() const {
  return eager() != nullptr ? detail::life_of(*eager()) : nullptr;
}

void StoredModuleRef::check_alive(std::string_view caller) const {
  if (eager() == nullptr || !life_.expired()) return;
  detail::fail(caller, "the model that it was given has since been destroyed. If that was a ",
               "temporary, or a part of one, keep it in a variable.");
}

}  // namespace thaw
