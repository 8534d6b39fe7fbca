// A reference to a module that knows when the module has been destroyed, wherever it lived.
#pragma once

#include <memory>
#include <optional>

#include <thaw/core/module_ref.h>

namespace thaw::detail {

/// Keeps nothing alive.
class ModuleLife {
 public:
  explicit ModuleLife(const ModuleRef& module);
  bool has_ended() const { return script_ ? script_->expired() : eager_.expired(); }

 private:
  std::weak_ptr<const void> eager_;
  std::optional<c10::weak_intrusive_ptr<c10::ivalue::Object>> script_;
};

class WeakModule {
 public:
  explicit WeakModule(const ModuleRef& module) : module_(module), life_(module) {}

  /// Null once it is gone. A TorchScript module is shared, and never goes.
  const ModuleRef* get() const { return life_.has_ended() ? nullptr : &module_; }

 private:
  ModuleRef module_;
  ModuleLife life_;
};

}  // namespace thaw::detail
