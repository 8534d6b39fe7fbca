#include "compat/arrivals.h"

#include <algorithm>
#include <unordered_map>

#include <torch/csrc/autograd/functions/accumulate_grad.h>

namespace thaw::detail {
namespace {

using torch::autograd::AccumulateGrad;
using torch::autograd::variable_list;

struct AfterAccumulation final : torch::autograd::FunctionPostHook {
  explicit AfterAccumulation(std::function<void()> run) : run(std::move(run)) {}

  variable_list operator()(const variable_list& outputs, const variable_list& /*inputs*/) override {
    run();
    return outputs;
  }

  std::function<void()> run;
};

}  // namespace

struct GradientArrivals::Ends {
  at::Tensor loss;  // Keeps the nodes alive.
  std::vector<AccumulateGrad*> nodes;
  std::vector<std::pair<AccumulateGrad*, uintptr_t>> hooks;
};

// Autograd runs the node that was made last first, so a leaf is done after its earliest user.
GradientArrivals::GradientArrivals(const at::Tensor& loss)
    : ends_(std::make_unique<Ends>(Ends{loss})) {
  if (!loss.defined() || !loss.grad_fn()) return;
  std::unordered_map<const void*, uint64_t> earliest_user;
  std::vector<torch::autograd::Node*> waiting = {loss.grad_fn().get()};
  while (!waiting.empty()) {
    auto* const node = waiting.back();
    waiting.pop_back();
    if (auto* end = dynamic_cast<AccumulateGrad*>(node)) ends_->nodes.push_back(end);
    for (const auto& edge : node->next_edges()) {
      if (!edge.function) continue;
      const auto [user, is_new] = earliest_user.emplace(edge.function.get(), node->sequence_nr());
      user->second = std::min(user->second, node->sequence_nr());
      if (is_new) waiting.push_back(edge.function.get());
    }
  }
  std::ranges::stable_sort(ends_->nodes, std::greater(),
                           [&](const torch::autograd::Node* end) { return earliest_user.at(end); });
  for (const auto* end : ends_->nodes) leaves_.push_back(end->variable);
}

GradientArrivals::~GradientArrivals() {
  for (const auto& [node, key] : ends_->hooks) node->del_post_hook(key);
}

void GradientArrivals::watch(size_t leaf, std::function<void()> arrived) {
  AccumulateGrad* const node = ends_->nodes.at(leaf);
  ends_->hooks.emplace_back(
      node, node->add_post_hook(std::make_unique<AfterAccumulation>(std::move(arrived))));
}

}  // namespace thaw::detail
