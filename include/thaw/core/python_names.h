// How a model of thaw's own tells the features below it what transformers calls its parts.
#pragma once

#include <string>
#include <string_view>

#include <thaw/core/api.h>

namespace thaw::detail {

/// A second base, beside torch::nn::Module.
class THAW_API PythonNames {
 public:
  /// For the path of a module under this one, its path in the Python model that this one is saved
  /// as: "bert.encoder.layer.0.attention.self.query" for "encoder.layer.0.attention.self.query".
  /// It must be right for every module that has tensors of its own.
  virtual std::string python_path(std::string_view path) const = 0;

 protected:
  ~PythonNames() = default;
};

}  // namespace thaw::detail
