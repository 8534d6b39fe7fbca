#include "freeze/scoped_parameters.h"

#include <mutex>
#include <unordered_set>

#include "core/identity.h"

namespace thaw::detail {
namespace {

struct OpenScopes {
  static OpenScopes& get() {
    static auto* const scopes = new OpenScopes;  // Outlives static scopes.
    return *scopes;
  }

  std::mutex mutex;
  std::unordered_multiset<const void*> tensors;
};

}  // namespace

ScopedParameters::ScopedParameters(const std::vector<FreezeGroup>& groups) {
  auto& [mutex, tensors] = OpenScopes::get();
  const std::lock_guard lock(mutex);
  for (const auto& group : groups) {
    for (const auto& parameter : group.parameters) {
      tensors.insert(identity_of(parameter));
      gradients_.emplace_back(parameter, at::Tensor());
    }
  }
}

ScopedParameters::~ScopedParameters() {
  auto& [mutex, tensors] = OpenScopes::get();
  const std::lock_guard lock(mutex);
  for (const auto& [parameter, _] : gradients_) {
    tensors.erase(tensors.find(identity_of(parameter)));
  }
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
  auto& [mutex, tensors] = OpenScopes::get();
  const std::lock_guard lock(mutex);
  return tensors.contains(identity_of(parameter));
}

}  // namespace thaw::detail
