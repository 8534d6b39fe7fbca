// The call of a stock layer's operator, as a call of that layer.
#pragma once

#include "hooks/routes.h"

namespace thaw::detail {

/// Where an operator has its tensors. -1 for none.
struct OperatorLayout {
  /// Nothing if it is no layer's.
  static const OperatorLayout* of(Operator op);

  at::Tensor weight_in(ArgumentsRef arguments) const;

  Operator op;
  std::vector<int> inputs;  ///< Each is a tensor, None, or a list of tensors.
  int weight;
  int bias;
  size_t outputs;  ///< How many of its results, at most, the layer returns as they are.
};

/// Runs the operator through `hooks`. Of `key`, only the padding and `prepare` are used.
Results run_as_layer(const HookList& hooks, const LayerKey& key, const OperatorLayout& layout,
                     Arguments arguments, const RestOfChain& rest);

}  // namespace thaw::detail
