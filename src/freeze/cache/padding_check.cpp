#include "freeze/cache/padding_check.h"

#include <algorithm>

#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/autograd.h>

#include "compat/graph.h"
#include "compat/operators.h"
#include "hooks/replay.h"

namespace thaw::detail {

void PaddingCheck::watch() {
  const auto before = [this](const Operation& operation) {
    if (!operation.is_outermost) return;
    running_inputs_.clear();
    const std::string_view name = operation.name();
    const bool reads_only_shapes = name.ends_with("_like") || name.starts_with("aten::new_") ||
                                   name.ends_with("_as") || name.starts_with("aten::is_");
    // Stock attention compares its query with its key, to choose between equal ways.
    if (is_paused || reads_only_shapes || name == "aten::equal" || is_looking() ||
        !at::GradMode::is_enabled()) {
      return;
    }
    for (const auto& input : operation.inputs) {
      for_each_tensor(input, [&](const at::Tensor& tensor) { running_inputs_.push_back(tensor); });
    }
  };
  const auto after = [this](const std::vector<c10::IValue>& outputs) {
    bool has_gradient = false;
    for (const auto& output : outputs) {
      for_each_tensor(output,
                      [&](const at::Tensor& made) { has_gradient |= made.requires_grad(); });
    }
    for (const auto& input : std::exchange(running_inputs_, {})) {
      if (has_gradient || leaves_.empty() || !input.grad_fn()) continue;
      uses_.push_back(input);
      use_masks_.push_back(at::ones({}, input.options()));
    }
  };
  watcher_.emplace(before, after);
}

void PaddingCheck::guard(const std::function<void()>& on_read) const {
  for (size_t i = 0; i < leaves_.size(); ++i) {
    if (!leaves_[i].requires_grad()) continue;
    leaves_[i].register_hook([on_read, padding = paddings_[i]](const at::Tensor& gradient) {
      if (gradient.defined() && (gradient.abs() > 0).logical_and(padding).any().item<bool>())
        on_read();
    });
  }
}

at::Tensor PaddingCheck::follow(const at::Tensor& output, at::Tensor is_padding) {
  const at::AutoGradMode gradients(true);
  const auto resume =
      c10::make_scope_exit([&, was = std::exchange(is_paused, true)] { is_paused = was; });
  paddings_.push_back(std::move(is_padding));
  return leaves_.emplace_back(output.detach().set_requires_grad(output.is_floating_point()))
      .clone();
}

void PaddingCheck::note_use(const at::Tensor& input, const at::Tensor& is_read) {
  uses_.push_back(input.clone());  // The input itself may be changed in place.
  use_masks_.push_back(is_read);
}

bool PaddingCheck::explains_gradient(const at::Tensor& tensor) const {
  if (leaves_.empty() || !tensor.grad_fn()) return false;
  return all_leaves_of(tensor, [&](const at::Tensor& leaf) {
    return std::ranges::any_of(leaves_, [&](const at::Tensor& own) { return own.is_same(leaf); });
  });
}

PaddingUse PaddingCheck::conclude(const Tensors& results) const try {
  if (is_inconclusive_) return PaddingUse::unknown;
  const auto generator = new_generator(at::kCPU, 0);
  Tensors roots;
  Tensors mixes;
  const auto add_root = [&](const at::Tensor& root) -> at::Tensor& {
    roots.push_back(root);
    return mixes.emplace_back(at::randn(root.sizes(), generator).to(root.options()));
  };
  for (const auto& result : results) {
    if (result.defined() && result.requires_grad()) add_root(result);
  }
  if (roots.empty()) return PaddingUse::read;
  for (size_t i = 0; i < uses_.size(); ++i) add_root(uses_[i]).mul_(use_masks_[i]);

  const Tensors gradients = torch::autograd::grad(roots, leaves_, mixes, /*retain_graph=*/true);
  PaddingUse use = PaddingUse::ignored;
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (gradients[i].masked_select(paddings_[i]).any().item<bool>()) return PaddingUse::read;
    if (!gradients[i].any().item<bool>()) use = PaddingUse::unknown;
  }
  return use;
} catch (const std::exception&) {
  return PaddingUse::read;  // A leaf was not reached, or the forward has run its backward.
}

}  // namespace thaw::detail
