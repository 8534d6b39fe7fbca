// Activation recomputation: a block keeps only its inputs, and runs again in the backward pass.
//
// The second run has the first one's random numbers, autocast setting and buffer values, and leaves
// no trace in them. Gradients of every order are those of the plain block, bit for bit.
//
// The autograd graph owns a copy of the function and of its arguments until the backward pass.
// Threads may recompute at once if their blocks draw nothing from the default generators.
#pragma once

#include <concepts>
#include <functional>
#include <optional>
#include <type_traits>
#include <utility>

#include <thaw/core/api.h>
#include <thaw/core/module_ref.h>
#include <thaw/core/selector.h>
#include <thaw/hooks/hooks.h>

namespace thaw {

namespace detail {
/// Runs `first` now, and `again` when the backward pass needs a tensor that `first` saved.
THAW_API void run_recomputed(const std::function<void()>& first, std::function<void()> again);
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
  const auto again = [function, args...]() mutable { std::invoke(function, args...); };
  using Result = std::decay_t<std::invoke_result_t<Function&, Args&...>>;
  if constexpr (std::is_void_v<Result>) {
    detail::run_recomputed(again, again);
  } else {
    std::optional<Result> result;
    detail::run_recomputed([&] { result.emplace(std::invoke(function, args...)); }, again);
    return std::move(*result);
  }
}

/// Recomputes each selected module on every call, until the handle is destroyed. The modules must
/// be hookable, or children of a Sequential.
THAW_API HookHandle recompute_modules(const ModuleRef& model, const Selector& selector);

}  // namespace thaw
