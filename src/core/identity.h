// Telling tensors apart by what they are, and not by their values.
#pragma once

#include <compare>
#include <vector>

#include <ATen/core/Tensor.h>

#include <thaw/core/api.h>

namespace thaw::detail {

/// Equal for all handles to one tensor. It is also the key of an optimizer's state.
inline void* identity_of(const at::Tensor& tensor) { return tensor.unsafeGetTensorImpl(); }

/// Equal for tensors that are the same view of the same memory.
class THAW_API ViewIdentity {
 public:
  explicit ViewIdentity(const at::Tensor& tensor);
  auto operator<=>(const ViewIdentity&) const = default;

 private:
  std::vector<int64_t> facts_;
};

}  // namespace thaw::detail
