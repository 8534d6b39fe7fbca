#include "compat/host.h"

#include <ATen/ATen.h>
#include <ATen/DeviceAccelerator.h>
#include <c10/core/InferenceMode.h>

#include "compat/fusion.h"
#include "compat/tensor_note.h"

namespace thaw {
namespace detail {
namespace {

/// A note on a tensor from to_device. `values` lies in its memory as that does in its own.
struct SentValues {
  WeakMemory memory;
  int64_t version;
  at::Tensor values;
};

bool is_on(const at::Tensor& tensor, at::Device device) {
  return device.has_index() ? tensor.device() == device : tensor.device().type() == device.type();
}

}  // namespace

at::Tensor known_on_host(const at::Tensor& tensor) {
  if (!tensor.defined() || tensor.is_cpu()) return tensor;
  const auto* sent = note_on<SentValues>(base_of(tensor));
  if (sent == nullptr || sent->version != version_of(tensor) || sent->memory != memory_of(tensor) ||
      sent->values.dtype() != tensor.dtype()) {
    return {};
  }
  // Whoever watches the operators must see a read of `tensor`, and of nothing else.
  const at::Tensor read = tensor.detach();
  return view_of(sent->values.storage(), read.scalar_type(), read.sizes(), read.strides(),
                 read.storage_offset());
}

at::Tensor fetch_to_host(const at::Tensor& tensor) {
  at::Tensor known = known_on_host(tensor);
  return known.defined() || !tensor.defined() ? std::move(known) : tensor.cpu();
}

at::Tensor to_device_as(const at::Tensor& tensor, at::Device device, at::ScalarType dtype) {
  if (tensor.scalar_type() == dtype && is_on(tensor, device)) return tensor.to(device);
  const at::Tensor known = known_on_host(tensor);
  return known.defined() ? to_device(known.to(dtype, false, /*copy=*/!tensor.is_cpu()), device)
                         : tensor.to(device, dtype);
}

at::TensorOptions pinned_for(at::Device device) {
  return at::device(at::kCPU).pinned_memory(!device.is_cpu() &&
                                            at::getAccelerator() == device.type());
}

void check_on_device(const at::Tensor& holds, const std::string& cause) {
  at::_assert_async(holds.all(), cause);
}

at::Tensor HostCopies::of(const at::Tensor& tensor) {
  if (at::Tensor known = known_on_host(tensor); known.defined() || !tensor.defined()) return known;
  if (tensor.is_inference() || !tensor.has_storage()) return tensor.cpu();  // No change would show.
  const std::scoped_lock lock(mutex_);
  const auto found = copies_.find(WeakTensor(tensor));
  if (found != copies_.end() && found->second.version == version_of(tensor) &&
      found->second.memory == memory_of(tensor)) {
    return found->second.values;
  }
  const Copy copy{memory_of(tensor), version_of(tensor), tensor.detach().cpu()};
  copies_.insert_or_assign(WeakTensor(tensor), copy);
  return copy.values;
}

}  // namespace detail

at::Tensor to_device(const at::Tensor& tensor, c10::Device device) {
  if (!tensor.defined()) return tensor;
  if (!tensor.is_cpu() || device.is_cpu() || !detail::can_fuse({tensor})) return tensor.to(device);
  // Outside inference mode, since a tensor of that mode does not count its changes.
  const bool gradients = at::GradMode::is_enabled();
  const c10::InferenceMode counted(false);
  const at::AutoGradMode as_before(gradients);
  // Always a copy: the caller may change its own before the device has read it.
  const at::Tensor staged =
      at::empty_like(tensor, detail::pinned_for(device).dtype(tensor.dtype())).copy_(tensor);
  at::Tensor sent = staged.to(device, staged.scalar_type(), /*non_blocking=*/true);
  if (c10::isIntegralType(sent.scalar_type(), /*includeBool=*/true)) {
    detail::set_note(sent,
                     detail::SentValues{detail::memory_of(sent), detail::version_of(sent), staged});
  }
  return sent;
}

}  // namespace thaw
