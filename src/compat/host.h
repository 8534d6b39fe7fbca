// What the host knows of a tensor on a device, so that a step need not wait for that device.
//
// It also implements core's to_device, which leaves a note of the values on what it sends.
#pragma once

#include <map>
#include <mutex>
#include <string>

#include <ATen/core/Tensor.h>

#include <thaw/core/device.h>

#include "compat/tensor.h"

namespace thaw::detail {

/// The tensor itself on the CPU, or what to_device has kept of it or of the tensor that it views.
/// Otherwise undefined. The result must not be changed.
THAW_API at::Tensor known_on_host(const at::Tensor& tensor);

/// The same, or else a copy, which waits for the device.
THAW_API at::Tensor fetch_to_host(const at::Tensor& tensor);

/// to_device with a cast. What is known on the host stays known.
THAW_API at::Tensor to_device_as(const at::Tensor& tensor, at::Device device, at::ScalarType dtype);

/// Memory on the host that `device` can copy to and from by itself.
THAW_API at::TensorOptions pinned_for(at::Device device);

/// Has the device assert that all of `holds` is true, when it gets there. A GPU that fails an
/// assertion is of no more use to its process, so this is only for what the host cannot check.
THAW_API void check_on_device(const at::Tensor& holds, const std::string& cause);

/// Fetches each tensor once, and again after it has changed. It is thread-safe.
class HostCopies {
 public:
  at::Tensor of(const at::Tensor& tensor);

 private:
  struct Copy {
    WeakMemory memory;
    int64_t version;
    at::Tensor values;
  };

  std::mutex mutex_;
  std::map<WeakTensor, Copy> copies_;
};

}  // namespace thaw::detail
