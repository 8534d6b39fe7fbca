// A reference to a module that knows when the module has been destroyed, wherever it lived.
#pragma once

#include <memory>

#include <thaw/core/module_ref.h>

namespace thaw::detail {

class WeakModule {
 public:
  explicit WeakModule(const ModuleRef& module);

  /// Null once it is gone. A TorchScript module is shared, and never goes.
  const ModuleRef* get() const { return has_life_ && life_.expired() ? nullptr : &module_; }

 private:
  ModuleRef module_;
  std::weak_ptr<const void> life_;
  bool has_life_;
};

}  // namespace thaw::detail
