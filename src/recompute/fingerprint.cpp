#include "recompute/fingerprint.h"

#include <algorithm>

#include "compat/host.h"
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
  if (digest_ != other.digest_ || norms_.size() != other.norms_.size()) return false;
  for (size_t i = 0; i < norms_.size(); ++i) {
    check_on_device(norms_[i].isclose(other.norms_[i], /*rtol=*/1e-3, 0, /*equal_nan=*/true),
                    "recompute: the block gave another result the second time.");
  }
  return true;
}

}  // namespace thaw::detail
