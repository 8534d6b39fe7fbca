#include "freeze/scoped_parameters.h"

#include <unordered_set>

#include <c10/util/Synchronized.h>

#include "core/identity.h"

namespace thaw::detail {
namespace {

auto& held_by_scopes() {
  // Never destroyed, so that it outlives static scopes.
  static auto* const tensors = new c10::Synchronized<std::unordered_multiset<const void*>>;
  return *tensors;
}

}  // namespace

ScopedParameters::ScopedParameters(const std::vector<FreezeGroup>& groups) {
  for (const auto& group : groups) {
    for (const auto& parameter : group.parameters) {
      held_by_scopes().withLock([&](auto& held) { held.insert(identity_of(parameter)); });
      gradients_.emplace_back(parameter, at::Tensor());
    }
  }
}

ScopedParameters::~ScopedParameters() {
  held_by_scopes().withLock([&](auto& held) {
    for (const auto& [parameter, _] : gradients_) held.erase(held.find(identity_of(parameter)));
  });
}

void ScopedParameters::keep_gradients() {
  for (auto& [parameter, gradient] : gradients_) gradient = parameter.grad();
}

void ScopedParameters::give_gradients_back() {
  for (auto& [parameter, kept] : gradients_) {
    const at::Tensor gradient = std::exchange(kept, {});
    if (!gradient.defined() || !parameter.requires_grad() || parameter.grad().defined() ||
        gradient.sizes() != parameter.sizes()) {
      continue;
    }
    parameter.mutable_grad() = gradient.to(parameter.device(), parameter.scalar_type());
  }
}

bool ScopedParameters::includes(const at::Tensor& parameter) {
  return held_by_scopes().withLock(
      [&](auto& held) { return held.contains(identity_of(parameter)); });
}

}  // namespace thaw::detail
