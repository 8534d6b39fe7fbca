// What libtorch knows of a tensor and does not tell through its documented calls.
#pragma once

#include <compare>
#include <cstdint>
#include <utility>

#include <ATen/core/Tensor.h>
#include <ATen/core/grad_mode.h>

#include <thaw/core/api.h>

#include "core/identity.h"

namespace thaw::detail {

/// Lets a tensor's data go, and keeps its identity from being used again.
class WeakTensor {
 public:
  explicit WeakTensor(const at::Tensor& tensor) : weak_(tensor.getIntrusivePtr()) {}

  /// Undefined once it is gone.
  at::Tensor lock() const { return at::Tensor(weak_.lock()); }
  bool expired() const { return weak_.expired(); }
  const void* identity() const { return weak_._unsafe_get_target(); }
  bool is(const at::Tensor& tensor) const { return identity() == identity_of(tensor); }
  auto operator<=>(const WeakTensor& other) const { return identity() <=> other.identity(); }
  bool operator==(const WeakTensor& other) const { return identity() == other.identity(); }

 private:
  c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl> weak_;
};

/// The same for the memory of a tensor, as the key of a map.
using WeakMemory = c10::weak_intrusive_ptr<c10::StorageImpl>;
inline WeakMemory memory_of(const at::Tensor& tensor) {
  return tensor.storage().getWeakStorageImpl();
}
inline const void* memory_identity_of(const at::Tensor& tensor) {
  return tensor.storage().unsafeGetStorageImpl();
}

/// What a tensor costs beside its values.
inline constexpr size_t tensor_overhead = sizeof(c10::TensorImpl) + sizeof(c10::StorageImpl);

/// Whether what is computed from it now will send it a gradient. It may be undefined.
inline bool needs_gradient(const at::Tensor& tensor) {
  return at::GradMode::is_enabled() && tensor.defined() && tensor.requires_grad();
}

/// Its count of changes in place. A tensor that was made in inference mode has none.
inline int64_t version_of(const at::Tensor& tensor) {
  return tensor.defined() && !tensor.is_inference() ? tensor._version() : 0;
}
THAW_API void count_change(const at::Tensor& tensor);

/// Follows that count from one moment on, without keeping the tensor.
class VersionMark {
 public:
  explicit VersionMark(const at::Tensor& tensor)
      : counter_(tensor.unsafeGetTensorImpl()->version_counter()) {}

  int64_t changes_since() const { return int64_t{counter_.current_version()} - count_; }
  bool tensor_is_gone() const { return counter_.unique(); }
  void move_to_now() { count_ = counter_.current_version(); }
  /// Makes it look as if nothing had changed since.
  void rewind() const { c10::VariableVersion(counter_).set_version(count_); }

 private:
  c10::VariableVersion counter_;
  uint32_t count_ = counter_.current_version();
};

/// The tensor that a view views, and else the tensor itself.
inline at::Tensor base_of(const at::Tensor& tensor) {
  return tensor.is_view() ? at::Tensor(tensor._base()) : tensor;
}

/// Whether several of its elements are certain to be one place in memory, as after `expand`.
THAW_API bool is_expanded(const at::Tensor& tensor);
/// Whether they share some of their memory, but not all.
THAW_API bool overlap_in_part(const at::Tensor& a, const at::Tensor& b);

/// The caller has checked that the view lies inside the storage. No strides mean row-major.
THAW_API at::Tensor view_of(const c10::Storage& storage, at::ScalarType dtype,
                            at::IntArrayRef shape, at::IntArrayRef strides = {},
                            int64_t offset = 0);
/// Makes a tensor stand for the conjugate or the negative of what its memory holds.
THAW_API void set_lazy_flags(const at::Tensor& tensor, bool conjugate, bool negative);

/// Of a sparse COO tensor, which need not be coalesced.
THAW_API std::pair<at::Tensor, at::Tensor> indices_and_values(const at::Tensor& sparse);
/// Throws a c10::Error unless the indices and values in `parts` make such a sparse tensor.
THAW_API void check_sparse_parts(at::TensorList parts, at::IntArrayRef shape, at::Layout layout,
                                 bool is_coalesced);

}  // namespace thaw::detail
