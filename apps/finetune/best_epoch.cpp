#include "best_epoch.h"

#include <algorithm>

#include <ATen/core/grad_mode.h>

#include <thaw/core/tree.h>

namespace finetune {

const Validation* best_validation(const History& history) {
  const auto merit = [](const Validation& validation) {
    const auto& [name, value] = validation.metrics.front();
    return std::pair(name == "loss" ? -value : value, -validation.loss);
  };
  if (history.validations.empty()) return nullptr;
  return &*std::ranges::max_element(history.validations, {}, merit);
}

bool has_stalled(const History& history, std::optional<int64_t> patience) {
  const Validation* best = best_validation(history);
  return patience && best != nullptr && &history.validations.back() - best >= *patience;
}

BestEpoch::BestEpoch(const Model& model) {
  for (const auto& [name, parameter] : thaw::named_parameters(model.module())) {
    const auto is_tied = [&](const auto& entry) { return entry.second.is_same(parameter); };
    if (parameter.requires_grad() && std::ranges::none_of(live_, is_tied)) {
      live_.insert(name, parameter);
    }
  }
  // The statistics of a norm move too.
  for (const auto& [name, buffer] : thaw::named_buffers(model.module())) {
    if (buffer.is_floating_point()) live_.insert(name, buffer);
  }
}

void BestEpoch::consider(const History& history) {
  if (best_validation(history) != &history.validations.back()) return;
  for (const auto& [name, tensor] : live_) {
    best_.set(name, tensor.detach().to(at::kCPU, tensor.scalar_type(), false, /*copy=*/true));
  }
}

void BestEpoch::restore() const {
  const at::NoGradGuard no_gradients;
  for (const auto& [name, tensor] : best_) live_.at(name).copy_(tensor);
}

BestEpoch::Commit BestEpoch::prepare_load(const thaw::StateDict& saved) {
  return [this, copy = saved.clone()] { best_ = copy; };
}

}  // namespace finetune
