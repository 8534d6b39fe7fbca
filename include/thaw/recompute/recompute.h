// Activation recomputation: a block keeps only its inputs, and runs again in the backward pass.
//
// The second run has the first one's random numbers, hooks, autocast setting, frozen flags and
// buffer values, and leaves no trace in them. Gradients of every order are those of the plain
// block, bit for bit. A second run that gives another result is an error.
//
// The autograd graph owns a copy of the function and of its arguments until the backward pass.
// Threads may recompute at once if their blocks draw nothing from the default generators.
#pragma once

#include <concepts>
#include <functional>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>

#include <c10/util/ScopeExit.h>

#include <thaw/core/api.h>
#include <thaw/core/module_ref.h>
#include <thaw/core/selector.h>
#include <thaw/hooks/hooks.h>

namespace thaw {

namespace detail {

struct RecomputedBlock {
  /// Runs the block on these tensors in place of its arguments', and returns those of its result.
  using Run = std::function<Tensors(const Tensors&)>;

  Tensors inputs;
  Run first;
  Run again;
  /// If it is known. Its modes are then replayed too.
  std::optional<ModuleRef> module;
};

/// Runs `first` now, and `again` when the backward pass needs a tensor that `first` saved.
THAW_API void run_recomputed(RecomputedBlock block);

template <class Function, class Arguments, class Keep>
Tensors run_block(Function& function, Arguments& arguments, const Tensors& inputs, Keep keep) {
  assign_tensors(arguments, inputs);
  const auto release = c10::make_scope_exit([&] { take_tensors(arguments); });
  if constexpr (std::is_void_v<decltype(std::apply(function, arguments))>) {
    std::apply(function, arguments);
    return {};
  } else {
    auto result = std::apply(function, arguments);
    Tensors outputs = collect_tensors(result);
    keep(std::move(result));
    return outputs;
  }
}

}  // namespace detail

/// Returns `function(args...)`, whatever its type. `function` may be a module holder.
///
///     x = thaw::recompute(block, x, mask);
///
/// What a lambda captures by reference must be alive and unchanged in the backward pass: pass
/// anything that a loop reassigns as an argument.
template <class Function, class... Args>
  requires std::invocable<Function&, Args&...>
auto recompute(Function function, Args... args) {
  using Result = std::decay_t<std::invoke_result_t<Function&, Args&...>>;
  std::optional<std::conditional_t<std::is_void_v<Result>, bool, Result>> result;
  std::tuple<Args...> arguments(std::move(args)...);
  detail::RecomputedBlock block{.inputs = detail::take_tensors(arguments)};
  block.first = [&](const Tensors& inputs) {
    return detail::run_block(function, arguments, inputs,
                             [&](auto value) { result.emplace(std::move(value)); });
  };
  block.again = [function, arguments](const Tensors& inputs) mutable {
    return detail::run_block(function, arguments, inputs, [](const auto& /*value*/) {});
  };
  if constexpr (std::constructible_from<ModuleRef, Function&>) block.module.emplace(function);
  detail::run_recomputed(std::move(block));
  if constexpr (!std::is_void_v<Result>) return std::move(*result);
}

/// Recomputes each selected module on every call, until the handle is destroyed. The modules must
/// be ones that an around-hook reaches.
THAW_API HookHandle recompute_modules(const ModuleRef& model, const Selector& selector);

}  // namespace thaw
