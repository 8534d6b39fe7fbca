// Whether a weight means the same in the dtype that the model has for it.
#pragma once

#include <string>

#include <ATen/core/Tensor.h>

namespace thaw::detail {

struct CastContext {
  bool is_parameter = false;
  /// Whether the weights have a scale beside this one.
  bool is_scaled = false;
};

/// The rest of a sentence about the weight. Empty if the cast at most rounds.
std::string find_cast_problem(const at::Tensor& values, at::ScalarType dtype, CastContext context);

}  // namespace thaw::detail
