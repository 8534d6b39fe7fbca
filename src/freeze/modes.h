// Switching dropout and running statistics off in frozen modules, and on again.
#pragma once

#include <string_view>
#include <unordered_map>
#include <vector>

#include <thaw/core/tree.h>
#include <thaw/freeze/freezer.h>

#include "core/weak_module.h"

namespace thaw::detail {

/// Eval mode does this for most modules. Two kinds need another way: a SoftmaxHead may return
/// something else in eval mode, and cuDNN has no backward for an RNN in it. Modules are held
/// weakly.
class ModeSwitch {
 public:
  ModeSwitch(std::string_view caller, const std::vector<NamedModule>& modules,
             const FreezeOptions& options);

  /// Holds the modules marked in `frozen`, and gives the rest their mode back.
  void hold(const std::vector<bool>& frozen);

  /// Holds them again if a train() has come since. Otherwise it only reads their flags.
  void reassert();

  /// A look at two of those flags, which shows a train() of the whole model.
  bool seems_released() const;
  bool holds_in_eval(const ModuleRef& module) const;

  /// Whether the model had it when this was made.
  bool knows(const ModuleRef& module) const;

 private:
  enum class Method { none, eval_mode, zero_dropout };

  struct Entry {
    WeakModule module;
    const void* identity = nullptr;
    Method method = Method::none;
    bool held = false;
    /// It was in training mode until we switched it.
    bool switched = false;
    /// It was left in training mode then. If all such have left that mode, so has the model.
    bool left_training = false;
    /// An RNN's own dropout, while that is set to zero.
    double dropout = 0.0;

    bool training() const { return module.get() != nullptr && module.get()->is_training(); }
  };

  static Method method_for(const NamedModule& entry, const FreezeOptions& options);
  bool model_went_to_eval() const;
  void set_modes();
  void leave_one_training(std::vector<bool>& wanted);

  /// Each module before its children.
  std::vector<Entry> entries_;
  std::unordered_map<const void*, size_t> entry_of_;
  std::vector<size_t> held_in_eval_;
};

}  // namespace thaw::detail
