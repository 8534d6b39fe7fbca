#include <algorithm>
#include <numeric>

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include <thaw/analysis/eigen.h>

#include "core/messages.h"

namespace thaw::detail {
namespace {

/// Exact for one or two dimensions: i * stride0 == j * stride1 must have no solution in range.
bool elements_overlap(const at::Tensor& tensor) {
  if (tensor.numel() == 0) return false;
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    if (tensor.size(dim) > 1 && tensor.stride(dim) == 0) return true;
  }
  if (tensor.dim() < 2 || tensor.size(0) == 1 || tensor.size(1) == 1) return false;
  const int64_t step = std::gcd(tensor.stride(0), tensor.stride(1));
  return tensor.stride(1) / step < tensor.size(0) && tensor.stride(0) / step < tensor.size(1);
}

}  // namespace

void* viewable_data(std::string_view caller, const at::Tensor& tensor, at::ScalarType dtype,
                    int64_t dimensions, bool writable) {
  if (!tensor.defined()) fail(caller, "the tensor is undefined");
  if (!tensor.is_cpu()) {
    fail(caller, "the tensor is on ", tensor.device(), ", and Eigen reads only the CPU's memory");
  }
  if (tensor.layout() != at::kStrided || tensor.is_nested()) {
    fail(caller, "the tensor is not dense");
  }
  if (tensor.scalar_type() != dtype) {
    fail(caller, "the tensor holds ", tensor.scalar_type(), ", not ", dtype);
  }
  if (tensor.dim() != dimensions) {
    fail(caller, "the tensor has shape ", tensor.sizes(), ", but the view needs rank ", dimensions);
  }
  if (tensor.is_neg() || tensor.is_conj()) {
    fail(caller, "the tensor is negated or conjugated lazily: call resolve_neg or resolve_conj");
  }
  if (tensor.numel() > 0 && (!tensor.has_storage() || tensor.storage().data() == nullptr)) {
    fail(caller, "the tensor has no memory of its own");
  }
  if (!writable) return const_cast<void*>(tensor.const_data_ptr());
  if (tensor.requires_grad()) {
    fail(caller, "the tensor requires a gradient, and autograd would miss a write. ",
         "View it with a const scalar type, or detach it");
  }
  if (elements_overlap(tensor)) {
    fail(caller, "elements of the tensor share memory. View it with a const scalar type");
  }
  return tensor.mutable_data_ptr();
}

at::Tensor view_memory(void* data, at::ScalarType dtype, at::IntArrayRef sizes,
                       at::IntArrayRef strides) {
  if (std::ranges::any_of(strides, [](int64_t stride) { return stride < 0; })) {
    fail("as_tensor", "the strides are ", strides, ", and a tensor's cannot be negative");
  }
  if (data == nullptr) return at::empty(sizes, dtype);
  return at::from_blob(data, sizes, strides, dtype);
}

}  // namespace thaw::detail
