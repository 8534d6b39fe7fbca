// Weights that PyTorch saved as the factors that it computes them from.
#pragma once

#include <thaw/core/state_dict.h>

namespace thaw::detail {

/// For each of the model's tensors that `weights` has only as the factors of weight_norm, in its
/// old or its new form, or of torch.nn.utils.prune: replaces those by the tensor itself.
void multiply_out_weights(StateDict& weights, const StateDict& targets);

}  // namespace thaw::detail
