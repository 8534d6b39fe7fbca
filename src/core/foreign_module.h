// How a module that was defined in Python tells the features below it what a C++ module cannot be.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <thaw/core/api.h>
#include <thaw/core/module_ref.h>

#include "core/adapter.h"

namespace thaw::detail {

/// A second base, beside torch::nn::Module.
class THAW_API ForeignModule {
 public:
  /// An operator of the model that reads a parameter.
  struct Reader {
    WeightUse use;
    std::string name;
    /// It is in a call of the module that was asked.
    bool is_own = false;
    /// Of a convolution.
    int64_t groups = 1;
  };

  /// Null unless it is one.
  static const ForeignModule* of(const ModuleRef& module) {
    return dynamic_cast<const ForeignModule*>(module.eager());
  }

  /// It is never called, but modules under it are.
  virtual bool is_container() const = 0;
  /// Whether this buffer of its own is left out of a state dict.
  virtual bool is_transient(std::string_view buffer) const = 0;
  /// Under any name that this parameter of its own has.
  virtual std::vector<Reader> readers_of(const at::Tensor& parameter) const = 0;

 protected:
  ~ForeignModule() = default;
};

}  // namespace thaw::detail
