#include "core/identity.h"

namespace thaw::detail {

ViewIdentity::ViewIdentity(const at::Tensor& tensor) {
  if (tensor.layout() != at::kStrided || tensor.is_nested() || tensor.numel() == 0 ||
      tensor.is_meta() || !tensor.has_storage()) {
    facts_ = {reinterpret_cast<intptr_t>(identity_of(tensor))};
    return;
  }
  facts_ = {reinterpret_cast<intptr_t>(tensor.const_data_ptr()),
            static_cast<int64_t>(tensor.device().type()),
            tensor.device().index(),
            static_cast<int64_t>(tensor.scalar_type()),
            tensor.is_conj(),
            tensor.is_neg()};
  facts_.insert(facts_.end(), tensor.sizes().begin(), tensor.sizes().end());
  facts_.insert(facts_.end(), tensor.strides().begin(), tensor.strides().end());
}

}  // namespace thaw::detail
