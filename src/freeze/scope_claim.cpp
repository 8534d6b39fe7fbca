#include "freeze/scope_claim.h"

#include <mutex>
#include <unordered_set>

namespace thaw::detail {
namespace {

struct ScopeClaims {
  static ScopeClaims& get() {
    static auto* const claims = new ScopeClaims;  // Outlives static scopes.
    return *claims;
  }

  std::mutex mutex;
  std::unordered_multiset<const void*> tensors;
};

}  // namespace

ScopeClaim::ScopeClaim(const std::vector<FreezeGroup>& groups) {
  auto& [mutex, tensors] = ScopeClaims::get();
  const std::lock_guard lock(mutex);
  for (const auto& group : groups) {
    for (const auto& parameter : group.parameters) {
      tensors.insert(parameter.unsafeGetTensorImpl());
      gradients_.emplace_back(parameter, at::Tensor());
    }
  }
}

ScopeClaim::~ScopeClaim() {
  auto& [mutex, tensors] = ScopeClaims::get();
  const std::lock_guard lock(mutex);
  for (const auto& [parameter, _] : gradients_) {
    tensors.erase(tensors.find(parameter.unsafeGetTensorImpl()));
  }
}

void ScopeClaim::keep_gradients() {
  for (auto& [parameter, gradient] : gradients_) gradient = parameter.grad();
}

void ScopeClaim::give_gradients_back() {
  for (auto& [parameter, kept] : gradients_) {
    const at::Tensor gradient = std::exchange(kept, {});
    if (!gradient.defined() || !parameter.requires_grad() || parameter.grad().defined() ||
        gradient.sizes() != parameter.sizes()) {
      continue;
    }
    parameter.mutable_grad() = gradient.to(parameter.device(), parameter.scalar_type());
  }
}

bool ScopeClaim::covers(const at::Tensor& parameter) {
  auto& [mutex, tensors] = ScopeClaims::get();
  const std::lock_guard lock(mutex);
  return tensors.contains(parameter.unsafeGetTensorImpl());
}

}  // namespace thaw::detail
