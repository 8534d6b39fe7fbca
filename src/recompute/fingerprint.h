// Enough of some tensors to tell whether a second run gives them again.
#pragma once

#include <cstdint>
#include <vector>

#include <ATen/core/Tensor.h>

namespace thaw::detail {

/// On the CPU every bit counts. Other devices may sum in another order each time, so there the
/// tensors' norms must be close, which the device checks by itself.
class Fingerprint {
 public:
  Fingerprint() = default;
  /// Of the `sampled` ones it reads only what Digest::add_sample does, and only on the CPU.
  Fingerprint(const std::vector<at::Tensor>& tensors, const std::vector<at::Tensor>& sampled);

  bool matches(const Fingerprint& other) const;

 private:
  uint64_t digest_ = 0;
  std::vector<at::Tensor> norms_;
};

}  // namespace thaw::detail
