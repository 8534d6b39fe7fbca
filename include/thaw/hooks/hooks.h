// Hooks: functions that run when a module does, to look at its tensors or to replace them.
//
//     auto handle = thaw::on_output(model, "blocks.*",
//                                   [](const thaw::Call& call, torch::Tensor y) { return y * 2; });
//
// A hook takes the Call and either one tensor or all of them, as Tensors. It returns the same to
// replace them, or nothing to only look. An undefined tensor replaces nothing.
//
// In one call the input hooks run first, then the around-hooks and the module, then the output
// hooks; within each kind, in the order added. A hook runs on the thread that runs the module.
// It may add or remove hooks, itself included. docs/hooks.md has the routes and their limits.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <thaw/core/api.h>
#include <thaw/core/module_ref.h>
#include <thaw/core/selector.h>
#include <thaw/hooks/tensors.h>

namespace thaw {

namespace detail {
class Attachment;
struct Frame;
}  // namespace detail

/// The call that a hook is running for. Valid until the hook returns.
class THAW_API Call {
 public:
  /// Made by thaw.
  Call(const std::string& name, const ModuleRef& module, const Tensors& inputs)
      : name_(&name), module_(&module), inputs_(&inputs) {}

  /// The module's path from the model that the hook was put on.
  const std::string& name() const { return *name_; }
  /// An error for a TorchScript module, which module_ref() gives.
  torch::nn::Module& module() const;
  const ModuleRef& module_ref() const { return *module_; }
  /// The tensors among the arguments. A gradient hook gets none.
  const Tensors& inputs() const { return *inputs_; }
  const at::Tensor& input(size_t index = 0) const;

 private:
  const std::string* name_;
  const ModuleRef* module_;
  const Tensors* inputs_;
};

/// The rest of a call, as an around-hook is given it: the later around-hooks and the module. It may
/// be run any number of times. A copy can be run after the hook has returned, as long as whatever
/// the forward took by pointer, view or mutable reference is still there.
class THAW_API Next {
 public:
  Next(std::shared_ptr<const detail::Frame> frame, size_t position)
      : frame_(std::move(frame)), position_(position) {}

  /// Runs it with `inputs` in place of the call's tensors; other arguments stay as they were.
  Tensors operator()(const Tensors& inputs) const;

 private:
  friend struct detail::Frame;

  std::shared_ptr<const detail::Frame> frame_;
  size_t position_;
};

/// Owns hooks and removes them when it is destroyed. It may outlive the model.
class THAW_API_NODISCARD HookHandle {
 public:
  HookHandle();
  explicit HookHandle(std::vector<detail::Attachment> attachments);
  HookHandle(HookHandle&&) noexcept;
  HookHandle& operator=(HookHandle&&) noexcept;
  ~HookHandle();

  /// Does nothing the second time.
  void remove();
  /// An error, with the likely cause, if the hook has not yet run on each of its modules. A
  /// gradient hook has run when it has been given a gradient.
  void check_fired() const;

 private:
  std::vector<detail::Attachment> attachments_;
};

struct HookOptions {
  /// Run before the hooks that are already there.
  bool prepend = false;
  /// Which tensor a hook that takes one is given, where the call has several.
  size_t index = 0;
};

using AroundHook = std::function<Tensors(const Call& call, const Next& next)>;

namespace detail {

enum class Stage { boundary, input, around, output, gradient };

/// A user's hook in one shape: it edits the tensors in place.
struct ErasedHook {
  std::function<void(const Call&, Tensors&)> edit;
  bool replaces = false;
  bool takes_one = false;
};

template <class Function>
ErasedHook erase_hook(Function function) {
  constexpr bool takes_one = std::is_invocable_v<Function&, const Call&, const at::Tensor&>;
  using Seen = std::conditional_t<takes_one, at::Tensor, Tensors>;
  static_assert(std::is_invocable_v<Function&, const Call&, const Seen&>,
                "A hook takes (const thaw::Call&, torch::Tensor) or "
                "(const thaw::Call&, thaw::Tensors), the latter by value or const reference.");
  using Returned = std::invoke_result_t<Function&, const Call&, const Seen&>;
  static_assert(std::is_void_v<Returned> || std::is_convertible_v<Returned, Seen>,
                "A hook returns what it took, to replace it, or nothing.");

  auto edit = [shared = std::make_shared<Function>(std::move(function))](const Call& call,
                                                                         Tensors& tensors) {
    Seen* seen = nullptr;
    if constexpr (takes_one) {
      seen = tensors.data();
    } else {
      seen = &tensors;
    }
    if constexpr (std::is_void_v<Returned>) {
      (*shared)(call, std::as_const(*seen));
    } else {
      *seen = Seen((*shared)(call, std::as_const(*seen)));
    }
  };
  return {std::move(edit), !std::is_void_v<Returned>, takes_one};
}

THAW_API HookHandle add_hook(Stage stage, const ModuleRef& model, const Selector& modules,
                             const ErasedHook& hook, const HookOptions& options);

}  // namespace detail

/// Runs `hook` on the arguments of each selected module, before it runs.
template <class Function>
HookHandle on_input(const ModuleRef& model, const Selector& modules, Function hook,
                    const HookOptions& options = {}) {
  return detail::add_hook(detail::Stage::input, model, modules, detail::erase_hook(std::move(hook)),
                          options);
}

/// Runs `hook` on the result of each selected module.
template <class Function>
HookHandle on_output(const ModuleRef& model, const Selector& modules, Function hook,
                     const HookOptions& options = {}) {
  return detail::add_hook(detail::Stage::output, model, modules,
                          detail::erase_hook(std::move(hook)), options);
}

/// Runs `hook` in backward, on the gradient of one output tensor as the output hooks left it.
template <class Function>
HookHandle on_output_gradient(const ModuleRef& model, const Selector& modules, Function hook,
                              const HookOptions& options = {}) {
  static_assert(std::is_invocable_v<Function&, const Call&, const at::Tensor&>,
                "A gradient hook takes (const thaw::Call&, torch::Tensor).");
  return detail::add_hook(detail::Stage::gradient, model, modules,
                          detail::erase_hook(std::move(hook)), options);
}

/// Runs `hook` in place of each selected module. It returns the module's output tensors, from
/// next(call.inputs()) or from anywhere else. The hook added first is the outermost.
THAW_API HookHandle around(const ModuleRef& model, const Selector& modules, AroundHook hook,
                           const HookOptions& options = {});

/// How hooks reach a module.
enum class HookRoute {
  none,        ///< They do not: declare it with THAW_MODULE, or use its thaw::nn twin.
  hookable,    ///< Its forward is wrapped. Hooks can do everything.
  slot,        ///< It is a child of a Sequential. Hooks can do everything.
  sequential,  ///< It is a stock Sequential, reached through its children. All but around-hooks.
  observer,    ///< It is a stock layer, known by its weights. All hooks; on attention, less.
  script,      ///< It is part of a TorchScript module. Hooks can look.
};

THAW_API std::string_view to_string(HookRoute route);

struct NamedRoute {
  std::string name;
  HookRoute route = HookRoute::none;
};

/// The route of every module, in the order of named_modules().
THAW_API std::vector<NamedRoute> hook_routes(const ModuleRef& model);

}  // namespace thaw
