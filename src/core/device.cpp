#include <ATen/DeviceAccelerator.h>

#include <thaw/core/device.h>

#include "core/messages.h"

namespace thaw {
namespace {

thread_local c10::Device scoped_device = c10::kCPU;

}  // namespace

c10::Device parse_device(std::string_view name) {
  std::string spelling(name);
  if (name == "gpu" || name.starts_with("gpu:")) spelling.replace(0, 3, "cuda");
  try {
    return {spelling};
  } catch (const c10::Error&) {
    detail::fail("parse_device", detail::quote(name),
                 R"( is not a device. Devices are named like "cpu", "cuda:1" or "gpu:1".)");
  }
}

c10::Device current_device() { return scoped_device; }

DeviceScope::DeviceScope(c10::Device device) : previous_(scoped_device) {
  if (!device.is_cpu() && !device.is_meta()) {
    const int count = at::getAccelerator() == device.type() ? at::accelerator::deviceCount() : 0;
    if (count == 0 || device.index() >= count) {
      detail::fail("DeviceScope", device, " is not available: libtorch sees ", count, " ",
                   device.type(), count == 1 ? " device." : " devices.");
    }
    guard_.reset_device(device);
    device = *guard_.current_device();
  }
  scoped_device = device;
}

DeviceScope::~DeviceScope() { scoped_device = previous_; }

}  // namespace thaw
