#include "compat/tensor.h"

#include <ATen/ATen.h>
#include <ATen/MemoryOverlap.h>
#include <torch/csrc/autograd/variable.h>

namespace thaw::detail {

void count_change(const at::Tensor& tensor) { torch::autograd::impl::bump_version(tensor); }

bool is_expanded(const at::Tensor& tensor) {
  return at::has_internal_overlap(tensor) == at::MemOverlap::Yes;
}

bool overlap_in_part(const at::Tensor& a, const at::Tensor& b) {
  return at::get_overlap_status(a, b) == at::MemOverlapStatus::Partial;
}

at::Tensor view_of(const c10::Storage& storage, at::ScalarType dtype, at::IntArrayRef shape,
                   at::IntArrayRef strides, int64_t offset) {
  at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(
      c10::Storage(storage), c10::DispatchKeySet(c10::DispatchKey::CPU),
      c10::scalarTypeToTypeMeta(dtype));
  c10::TensorImpl* impl = tensor.unsafeGetTensorImpl();
  if (strides.empty()) {
    impl->set_sizes_contiguous(shape);
  } else {
    impl->set_sizes_and_strides(shape, strides);
  }
  impl->set_storage_offset(offset);
  return tensor;
}

void set_lazy_flags(const at::Tensor& tensor, bool conjugate, bool negative) {
  tensor._set_conj(conjugate && tensor.is_complex());
  tensor._set_neg(negative);
}

std::pair<at::Tensor, at::Tensor> indices_and_values(const at::Tensor& sparse) {
  return {sparse._indices(), sparse._values()};
}

void check_sparse_parts(at::TensorList parts, at::IntArrayRef shape, at::Layout layout,
                        bool is_coalesced) {
  if (layout == at::kSparse) {
    at::_validate_sparse_coo_tensor_args(parts[0], parts[1], shape, is_coalesced);
  } else {
    at::_validate_sparse_compressed_tensor_args(parts[0], parts[1], parts[2], shape, layout);
  }
}

}  // namespace thaw::detail
