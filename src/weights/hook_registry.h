// Which load hooks are on which module. libtorch's modules have no room for them, so they are kept
// on the side. Thread-safe.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include <thaw/weights/load.h>

namespace thaw::detail {

/// One of the two is set.
struct LoadCallback {
  std::function<void(const ModuleRef&, StateDict&)> before;
  std::function<void(const ModuleRef&, LoadReport&)> after;
};

/// The callback is on the module for as long as both live. Neither is kept alive.
void attach_load_callback(const ModuleRef& module, std::weak_ptr<const LoadCallback> callback);

/// In the order in which they were attached.
std::vector<std::weak_ptr<const LoadCallback>> load_callbacks_of(const ModuleRef& module);

}  // namespace thaw::detail
