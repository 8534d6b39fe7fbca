#include "recompute/fingerprint.h"

#include <algorithm>

#include "core/digest.h"

namespace thaw::detail {

Fingerprint::Fingerprint(const std::vector<at::Tensor>& tensors,
                         const std::vector<at::Tensor>& sampled) {
  Digest digest;
  for (const auto& tensor : sampled) {
    if (tensor.is_cpu() && !tensor.is_nested() && tensor.has_storage()) digest.add_sample(tensor);
  }
  for (const auto& tensor : tensors) {
    if (!tensor.defined() || tensor.is_nested()) continue;
    if (tensor.is_cpu()) {
      digest.add_values(tensor);
    } else if (tensor.is_floating_point() && !tensor.is_meta()) {
      norms_.push_back(tensor.detach().to(at::kFloat).norm());
    }
  }
  digest_ = digest.value();
}

bool Fingerprint::matches(const Fingerprint& other) const {
  return digest_ == other.digest_ &&
         std::ranges::equal(norms_, other.norms_, [](const at::Tensor& a, const at::Tensor& b) {
           return a.allclose(b, /*rtol=*/1e-3, /*atol=*/0, /*equal_nan=*/true);
         });
}

}  // namespace thaw::detail
