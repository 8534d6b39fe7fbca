#include "weights/hook_registry.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <optional>

#include <torch/csrc/jit/api/module.h>

#include <thaw/core/tree.h>

#include "core/weak_tensor.h"

namespace thaw::detail {
namespace {

/// Tells a module from a later one at the same address, without keeping it alive.
///
/// A weak pointer keeps its object's address from being used again. A module on the stack cannot
/// give one, so its children and tensors vouch for it.
class ModuleWitness {
 public:
  explicit ModuleWitness(const ModuleRef& module) {
    if (module.script() != nullptr) {
      script_.emplace(module.script()->_ivalue());
    } else if (auto shared = module.eager()->weak_from_this(); !shared.expired()) {
      eager_ = std::move(shared);
    } else {
      for (const auto& child : module.eager()->children()) children_.push_back(child);
      for (const auto& tensor : own_tensors(module))
        tensors_.emplace_back(tensor.getIntrusivePtr());
    }
  }

  /// `module` is at the address of the one that was witnessed.
  bool recognizes(const ModuleRef& module) const {
    if (script_) return !script_->expired();
    if (eager_) return !eager_->expired();
    if (module.eager() == nullptr) return false;
    const auto children = module.eager()->children();
    const auto tensors = own_tensors(module);
    const auto still_a_child = [&](const auto& child) {
      return std::ranges::count(children, child.lock()) > 0;
    };
    const auto still_owned = [&](const auto& weak) {
      return std::ranges::count(tensors, weak._unsafe_get_target(),
                                &at::Tensor::unsafeGetTensorImpl) > 0;
    };
    return (children_.empty() && tensors_.empty()) ||
           std::ranges::any_of(children_, still_a_child) ||
           std::ranges::any_of(tensors_, still_owned);
  }

 private:
  static std::vector<at::Tensor> own_tensors(const ModuleRef& module) {
    auto tensors = module.eager()->parameters(false);
    for (auto& buffer : module.eager()->buffers(false)) tensors.push_back(std::move(buffer));
    return tensors;
  }

  std::optional<c10::weak_intrusive_ptr<c10::ivalue::Object>> script_;
  std::optional<std::weak_ptr<torch::nn::Module>> eager_;
  std::vector<std::weak_ptr<torch::nn::Module>> children_;
  std::vector<WeakTensor> tensors_;
};

struct Attachment {
  ModuleWitness witness;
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
  by_module.emplace(module.identity(), Attachment{ModuleWitness(module), std::move(callback)});
}

std::vector<std::weak_ptr<const LoadCallback>> load_callbacks_of(const ModuleRef& module) {
  auto& [mutex, by_module] = Attachments::instance();
  const std::scoped_lock lock(mutex);
  std::vector<std::weak_ptr<const LoadCallback>> callbacks;
  for (auto [entry, end] = by_module.equal_range(module.identity()); entry != end; ++entry) {
    if (entry->second.witness.recognizes(module)) callbacks.push_back(entry->second.callback);
  }
  return callbacks;
}

}  // namespace thaw::detail
