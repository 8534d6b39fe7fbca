#include "weights/reparametrization.h"

#include <ATen/ATen.h>

#include "core/paths.h"

namespace thaw::detail {
namespace {

/// g v / |v|, where the norm runs over the dimensions in which g has one value. Undefined for other
/// shapes than weight_norm makes.
at::Tensor from_weight_norm(const at::Tensor& g, const at::Tensor& v) {
  if (g.dim() != 0 && g.dim() != v.dim()) return {};
  std::vector<int64_t> summed;
  for (int64_t i = 0; i < v.dim(); ++i) {
    if (g.dim() == 0 || g.size(i) == 1) {
      summed.push_back(i);
    } else if (g.size(i) != v.size(i)) {
      return {};
    }
  }
  if (std::ssize(summed) + 1 < v.dim()) return {};
  const at::Tensor wide = v.to(c10::promoteTypes(v.scalar_type(), at::kFloat));
  const at::Tensor norm =
      summed.empty() ? wide.abs() : at::linalg_vector_norm(wide, 2, summed, /*keepdim=*/true);
  return wide * (g / norm);
}

at::Tensor from_pruning(const at::Tensor& mask, const at::Tensor& original) {
  return mask.sizes() == original.sizes() ? original * mask : at::Tensor();
}

}  // namespace

void multiply_out_weights(StateDict& weights, const StateDict& targets) {
  const auto factor = [&](const std::string& name) {
    const at::Tensor* tensor = weights.find(name);
    return tensor && tensor->defined() && !tensor->is_meta() && tensor->layout() == at::kStrided &&
           tensor->is_floating_point() && !targets.contains(name);
  };
  for (const auto& [name, _] : targets) {
    if (weights.contains(name)) continue;
    const std::string inner =
        join_path(join_path(parent_path(name), "parametrizations"), last_segment(name));
    for (const auto& [first, second, combine] :
         {std::tuple(name + "_g", name + "_v", &from_weight_norm),
          std::tuple(inner + ".original0", inner + ".original1", &from_weight_norm),
          std::tuple(name + "_mask", name + "_orig", &from_pruning)}) {
      if (!factor(first) || !factor(second)) continue;
      const at::Tensor whole = combine(weights.at(first), weights.at(second));
      if (!whole.defined()) continue;
      weights.erase(first);
      weights.erase(second);
      weights.set(name, whole);
    }
  }
}

}  // namespace thaw::detail
