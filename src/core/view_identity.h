// Telling tied tensors apart from equal ones.
#pragma once

#include <compare>
#include <vector>

#include <ATen/core/Tensor.h>

namespace thaw::detail {

/// Equal for tensors that are the same view of the same memory.
class ViewIdentity {
 public:
  explicit ViewIdentity(const at::Tensor& tensor);
  auto operator<=>(const ViewIdentity&) const = default;

 private:
  std::vector<int64_t> facts_;
};

}  // namespace thaw::detail
