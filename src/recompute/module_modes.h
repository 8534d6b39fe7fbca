// The training mode of each module of a block, at one moment.
#pragma once

#include <utility>
#include <vector>

#include <thaw/core/tree.h>

#include "core/weak_module.h"

namespace thaw::detail {

class ModuleModes {
 public:
  ModuleModes() = default;
  explicit ModuleModes(const ModuleRef& block) {
    for (const auto& [_, module] : named_modules(block)) {
      modes_.emplace_back(module, module.is_training());
    }
  }

  /// Puts them in force, and returns those that were.
  ModuleModes exchange() const {
    ModuleModes before = *this;
    for (auto& [weak, training] : before.modes_) {
      if (const ModuleRef* module = weak.get()) training = module->is_training();
    }
    // Setting a mode also sets those below, which come later.
    for (const auto& [weak, training] : modes_) {
      const ModuleRef* module = weak.get();
      if (module != nullptr && module->is_training() != training) module->train(training);
    }
    return before;
  }

 private:
  std::vector<std::pair<WeakModule, bool>> modes_;
};

}  // namespace thaw::detail
