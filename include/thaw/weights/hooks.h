// Hooks that run when weights are loaded into a module, or into any model that contains it.
//
//     auto handle = thaw::before_load(model, "head", [](thaw::StateDict& weights) {
//       if (weights.contains("kernel")) weights.rename("kernel", "weight");
//     });
//
// A hook sees the names under its module, as that module would give them. It may take the module as
// a first argument, a ModuleRef: capturing it instead would keep it alive. Hooks run on the thread
// that loads, without gradients, and on one module in the order added. Any thread may add or remove
// them. A clone of a module has none.
#pragma once

#include <concepts>
#include <functional>
#include <memory>

#include <thaw/core/api.h>
#include <thaw/weights/load.h>

namespace thaw {

/// Any function of `(Subject&)` or of `(const ModuleRef&, Subject&)`.
template <class Subject>
class LoadHook {
 public:
  template <std::invocable<const ModuleRef&, Subject&> Function>
  LoadHook(Function function) : function_(std::move(function)) {}
  template <std::invocable<Subject&> Function>
  LoadHook(Function function)
      : function_([function = std::move(function)](const ModuleRef&, Subject& subject) mutable {
          function(subject);
        }) {}

  void operator()(const ModuleRef& module, Subject& subject) const { function_(module, subject); }

 private:
  std::function<void(const ModuleRef&, Subject&)> function_;
};

/// Owns load hooks and removes them when it is destroyed. It may outlive the model.
class [[nodiscard]] LoadHookHandle {
 public:
  LoadHookHandle() = default;
  /// Made by before_load and after_load.
  explicit LoadHookHandle(std::shared_ptr<const void> hook) : hook_(std::move(hook)) {}
  LoadHookHandle(LoadHookHandle&&) noexcept = default;
  LoadHookHandle& operator=(LoadHookHandle&&) noexcept = default;

  /// Does nothing the second time.
  void remove() { hook_.reset(); }

 private:
  std::shared_ptr<const void> hook_;
};

/// Runs `hook` for each selected module ("" is `model` itself) before anything is checked or
/// copied, and before the hooks of the module's children. It may rename, replace, add and erase
/// entries, which leaves the caller's StateDict alone, or throw to stop the load.
THAW_API LoadHookHandle before_load(const ModuleRef& model, const Selector& modules,
                                    LoadHook<StateDict> hook);

/// Runs `hook` for each selected module once the weights are in place, after the hooks of its
/// children. It may edit the report: a name that it takes out of `missing` or `unexpected` no
/// longer fails a strict load. If the load then fails, or a hook throws, the old weights are put
/// back, so a load with such a hook keeps a copy of them on the CPU while it runs.
THAW_API LoadHookHandle after_load(const ModuleRef& model, const Selector& modules,
                                   LoadHook<LoadReport> hook);

}  // namespace thaw
