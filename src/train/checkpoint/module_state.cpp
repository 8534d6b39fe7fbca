#include "train/checkpoint/module_state.h"

#include "core/messages.h"
#include "hooks/script_executor.h"
#include "weights/plan.h"

namespace thaw::detail {
namespace {

std::optional<std::string> find_dtype_difference(const StateDict& saved, const StateDict& own) {
  for (const auto& [name, tensor] : own) {
    const auto* stored = saved.find(name);
    if (stored && stored->scalar_type() != tensor.scalar_type()) {
      return concat(quote(name), " is ", stored->scalar_type(), " there and ", tensor.scalar_type(),
                    " here");
    }
  }
  return std::nullopt;
}

}  // namespace

ModuleState::ModuleState(ModuleRef model) : model_(std::move(model)) {
  use_simple_executor(model_);
}

StateDict ModuleState::state_dict() const { return thaw::state_dict(model_); }

Stateful::Commit ModuleState::prepare_load(const StateDict& saved) try {
  if (const auto difference = find_dtype_difference(saved, state_dict())) {
    fail("Checkpointer", "it is from another model: ", *difference, ".");
  }
  return prepare_weights(model_, saved, {.adapt_names = false});
} catch (const LoadError& error) {
  fail("Checkpointer", "it is from another model: ", error.cause());
}

std::optional<std::string> find_model_difference(const StateDict& saved, const StateDict& own) {
  for (const auto& [name, tensor] : own) {
    const auto* stored = saved.find(name);
    if (stored == nullptr) return "it has no " + quote(name);
    if (stored->sizes() != tensor.sizes()) {
      return concat(quote(name), " is ", stored->sizes(), " there and ", tensor.sizes(), " here");
    }
  }
  for (const auto& [name, _] : saved) {
    if (!own.contains(name)) return "this one has no " + quote(name);
  }
  return find_dtype_difference(saved, own);
}

}  // namespace thaw::detail
