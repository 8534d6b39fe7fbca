#include "compat/interrupt.h"

#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include "core/messages.h"

namespace thaw::detail {
namespace {

// libtorch leaves this key to its users. It is switched on only while an exception is waiting.
constexpr auto interrupt_key = c10::DispatchKey::TESTING_ONLY_GenericMode;

thread_local int interruptible_depth = 0;
thread_local std::exception_ptr waiting_exception;

std::exception_ptr take_waiting_exception() {
  c10::impl::tls_set_dispatch_key_included(interrupt_key, false);
  return std::exchange(waiting_exception, nullptr);
}

void throw_or_continue(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  if (const auto exception = take_waiting_exception()) std::rethrow_exception(exception);
  op.callBoxed(stack);
}

void register_interrupt_key() {
  [[maybe_unused]] static const auto* const registration = [] {
    auto* library =
        new torch::Library(torch::Library::IMPL, "_", interrupt_key, __FILE__, __LINE__);
    library->fallback(torch::CppFunction::makeFromBoxedFunction<throw_or_continue>());
    return library;
  }();
}

}  // namespace

void run_interruptible(const std::function<void()>& body) {
  ++interruptible_depth;
  const auto leave = c10::make_scope_exit([] {
    --interruptible_depth;
    if (waiting_exception) take_waiting_exception();
  });
  body();
  if (waiting_exception) std::rethrow_exception(waiting_exception);
}

void defer_exception(const std::exception_ptr& exception) {
  if (interruptible_depth > 0) {
    register_interrupt_key();
    if (!waiting_exception) waiting_exception = exception;
    c10::impl::tls_set_dispatch_key_included(interrupt_key, true);
    return;
  }
  std::string cause = "an unknown exception";
  try {
    std::rethrow_exception(exception);
  } catch (const std::exception& error) {
    cause = error.what();
  } catch (...) {  // NOLINT(bugprone-empty-catch)
  }
  log(LogLevel::error, "a hook on a stock layer threw, which cannot stop the forward: ", cause);
}

}  // namespace thaw::detail
