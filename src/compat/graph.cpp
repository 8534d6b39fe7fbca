#include "compat/graph.h"

#include <unordered_set>

#include <torch/csrc/autograd/functions/accumulate_grad.h>
#include <torch/csrc/autograd/graph_task.h>

namespace thaw::detail {

bool all_leaves_of(const at::Tensor& tensor,
                   const std::function<bool(const at::Tensor&)>& accepts) {
  std::vector<const torch::autograd::Node*> waiting = {tensor.grad_fn().get()};
  std::unordered_set<const void*> seen;
  while (!waiting.empty()) {
    const auto* node = waiting.back();
    waiting.pop_back();
    if (node == nullptr || !seen.insert(node).second) continue;
    const auto* end = dynamic_cast<const torch::autograd::AccumulateGrad*>(node);
    if (end != nullptr && !accepts(end->variable)) return false;
    for (const auto& edge : node->next_edges()) waiting.push_back(edge.function.get());
  }
  return true;
}

bool backward_keeps_graph() { return torch::autograd::get_current_graph_task_keep_graph(); }

void send_gradients(const at::Tensor& leaf, const at::Tensor& target) {
  // libtorch's versions hold the node in different kinds of pointer.
  using Weak = decltype(torch::autograd::AutogradMeta::grad_accumulator_);
  using Node = std::remove_cvref_t<decltype(target.grad_fn())>;
  torch::autograd::impl::set_grad_accumulator(leaf,
                                              Weak(target.defined() ? target.grad_fn() : Node()));
}

bool sends_gradients(const at::Tensor& leaf, const at::Tensor& target) {
  return torch::autograd::impl::try_get_grad_accumulator(leaf) == target.grad_fn();
}

}  // namespace thaw::detail
