// Reading and rewiring autograd's graph.
#pragma once

#include <functional>

#include <ATen/core/Tensor.h>

#include <thaw/core/api.h>

namespace thaw::detail {

/// Whether `accepts` holds for each leaf that `tensor` sends a gradient to.
THAW_API bool all_leaves_of(const at::Tensor& tensor,
                            const std::function<bool(const at::Tensor&)>& accepts);

/// In a backward pass: whether it retains the graph.
THAW_API bool backward_keeps_graph();

/// The gradients that arrive at `leaf` go on as those of `target`, for as long as that lives and
/// the leaf is neither cast nor moved. An undefined target makes it an ordinary leaf again.
THAW_API void send_gradients(const at::Tensor& leaf, const at::Tensor& target);
THAW_API bool sends_gradients(const at::Tensor& leaf, const at::Tensor& target);

}  // namespace thaw::detail
