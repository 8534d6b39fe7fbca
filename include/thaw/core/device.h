// The device that thaw's own factories and loaders default to, which each thread has for itself,
// and the way there for a batch.
#pragma once

#include <string>
#include <string_view>

#include <ATen/core/Tensor.h>
#include <c10/core/Device.h>
#include <c10/core/DeviceGuard.h>

#include <thaw/core/api.h>

namespace thaw {

/// Reads "cpu", "cuda", "cuda:1" and libtorch's other names. "gpu" means "cuda".
THAW_API c10::Device parse_device(std::string_view name);

/// The device of this thread's innermost DeviceScope, or the CPU.
THAW_API c10::Device current_device();

/// `tensor.to(device)` that does not wait for the device: from the CPU it goes through pinned
/// memory. A result of integers or bools keeps its values on the host too, until libtorch changes
/// it in place, so that thaw can pack by a mask and check labels without reading them back.
THAW_API at::Tensor to_device(const at::Tensor& tensor, c10::Device device = current_device());

/// Sets current_device() until the scope ends. For an accelerator it also sets libtorch's current
/// index, so that torch::kCUDA means this one. torch::zeros and its kin are not redirected: pass
/// them current_device(). A device that the machine lacks is an error.
class THAW_API DeviceScope {
 public:
  [[nodiscard]] explicit DeviceScope(c10::Device device);
  [[nodiscard]] explicit DeviceScope(const char* name) : DeviceScope(parse_device(name)) {}
  [[nodiscard]] explicit DeviceScope(const std::string& name) : DeviceScope(parse_device(name)) {}
  ~DeviceScope();
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  c10::Device previous_;
  c10::OptionalDeviceGuard guard_;
};

}  // namespace thaw
