#include <algorithm>
#include <cmath>
#include <limits>
#include <unordered_set>

#include <ATen/ATen.h>
#include <torch/optim/lbfgs.h>

#include <thaw/train/adamw.h>
#include <thaw/train/grad_scaler.h>

#include "compat/step_operators.h"
#include "compat/swapped.h"
#include "core/identity.h"
#include "core/messages.h"
#include "train/optim/gradients.h"

namespace thaw {
namespace {

using detail::fail;

/// A scale that had reached zero would never grow again.
constexpr double least_scale = 0x1p-24;

bool is_usable_scale(double scale) {
  return scale >= least_scale && scale <= std::numeric_limits<float>::max();
}

std::vector<at::Tensor> parameters_to_step(std::string_view caller,
                                           const torch::optim::Optimizer& optimizer) {
  if (dynamic_cast<const torch::optim::LBFGS*>(&optimizer) != nullptr) {
    fail(caller, "LBFGS computes its gradients within its step, where they cannot be unscaled.");
  }
  std::vector<at::Tensor> all;
  for (const auto& group : optimizer.param_groups()) {
    all.insert(all.end(), group.params().begin(), group.params().end());
  }
  for (const auto& parameter : all) {
    detail::check_not_swapped(caller, parameter);
    // libtorch's optimizers would step with it, and thaw::AdamW would not.
    if (!parameter.requires_grad()) parameter.mutable_grad().reset();
  }
  return detail::with_gradients(all);
}

/// 1 if any of these unscaled gradients was not finite.
at::Tensor any_overflow(const std::vector<at::Tensor>& parameters, at::Device device) {
  at::Tensor any = at::zeros({}, at::device(device).dtype(at::kFloat));
  std::unordered_set<const void*> seen;
  for (const auto& parameter : parameters) {
    const at::Tensor own = detail::scale_of_gradient(parameter).overflow;
    if (seen.insert(detail::identity_of(own)).second) any = at::maximum(any, own.to(device));
  }
  return any;
}

/// Clipping spreads one overflow to gradients that had been found finite, also in other optimizers.
void check_again(const std::vector<at::Tensor>& parameters) {
  for (const auto& parameter : parameters) {
    auto scale = detail::scale_of_gradient(parameter);
    scale.overflow.reset();
    detail::set_scale_of_gradient(parameter, std::move(scale));
  }
}

}  // namespace

GradScaler::GradScaler(const GradScalerOptions& options) : options_(options) {
  constexpr auto caller = "GradScaler";
  if (!is_usable_scale(options.init_scale)) {
    fail(caller, "init_scale is ", options.init_scale, ", but must be from 2^-24 to 2^127.");
  }
  if (!(options.growth_factor >= 1) || std::isinf(options.growth_factor)) {
    fail(caller, "growth_factor is ", options.growth_factor,
         ", but must be finite and at least 1.");
  }
  if (!(options.backoff_factor > 0) || options.backoff_factor > 1) {
    fail(caller, "backoff_factor is ", options.backoff_factor,
         ", but must be above 0 and at most 1.");
  }
  if (options.growth_interval < 1 || options.growth_interval > std::numeric_limits<int>::max()) {
    fail(caller, "growth_interval is ", options.growth_interval,
         ", but must be from 1 to 2^31 - 1.");
  }
  if (options.ranks != nullptr) ranks_lifetime_ = watch_lifetime(*options.ranks);
  scale_ = {at::scalar_tensor(options.init_scale, at::kFloat), at::scalar_tensor(0, at::kInt)};
}

at::Tensor GradScaler::scale(const at::Tensor& loss) {
  // A rank without rows has no loss.
  if (!options_.enabled || !loss.defined()) return loss;
  move_to(loss.device());
  has_scaled_ = true;
  at::Tensor scaled = loss.to(c10::promoteTypes(loss.scalar_type(), at::kFloat)) * scale_.factor;
  if (scaled.requires_grad()) detail::note_scale_in_backward(scaled, {scale_.factor, updates_});
  return scaled;
}

void GradScaler::unscale(torch::optim::Optimizer& optimizer) {
  constexpr auto caller = "GradScaler::unscale";
  if (!options_.enabled) return;
  const auto parameters = parameters_to_step(caller, optimizer);
  check_scaled(caller, parameters);
  detail::unscale_gradients(caller, parameters, scale_.factor);
}

at::Tensor GradScaler::step(torch::optim::Optimizer& optimizer) {
  constexpr auto caller = "GradScaler::step";
  if (!options_.enabled) {
    optimizer.step();
    return at::zeros({}, at::kBool);
  }
  if (options_.ranks != nullptr && ranks_lifetime_.expired()) {
    fail(caller, "the World or other Ranks has been destroyed.");
  }
  const auto parameters = parameters_to_step(caller, optimizer);
  check_scaled(caller, parameters);
  if (!parameters.empty()) move_to(parameters[0].device());
  const at::Device device = scale_.factor.device();

  std::vector<at::Tensor> unscaled_earlier;
  bool is_new = parameters.empty();
  for (const auto& parameter : parameters) {
    const auto scale = detail::scale_of_gradient(parameter);
    if (scale.overflow.defined()) unscaled_earlier.push_back(parameter);
    is_new |= scale.updates.value_or(updates_) >= updates_;
  }
  const at::Tensor found_earlier = any_overflow(unscaled_earlier, device);
  check_again(unscaled_earlier);
  detail::unscale_gradients(caller, parameters, scale_.factor);
  at::Tensor overflow = at::maximum(found_earlier, any_overflow(parameters, device));
  if (options_.ranks != nullptr) {
    overflow.fill_(options_.ranks->max(detail::read_scalar(overflow) != 0));
  }

  // A class that derives from it may have a step of its own.
  if (!device.is_cpu() && typeid(optimizer) == typeid(AdamW)) {
    static_cast<AdamW&>(optimizer).step_unless(overflow);
  } else if (detail::read_scalar(overflow) == 0) {
    optimizer.step();
  }
  for (const auto& parameter : parameters) detail::set_scale_of_gradient(parameter, {});
  update(overflow, is_new || !overflow_.defined());
  return overflow.to(at::kBool);
}

double GradScaler::current_scale() const {
  return options_.enabled ? detail::read_scalar(scale_.factor) : 1.0;
}

void GradScaler::check_scaled(std::string_view caller,
                              const std::vector<at::Tensor>& parameters) const {
  // A rank without a batch has the others' gradients, with their scale.
  const auto is_scaled = [](const at::Tensor& parameter) {
    return detail::scale_of_gradient(parameter).factor.defined();
  };
  if (has_scaled_ || parameters.empty() || std::ranges::any_of(parameters, is_scaled)) return;
  fail(caller, "it has not scaled any loss, so it would shrink gradients that were never scaled. ",
       "Call backward on scale(loss).");
}

void GradScaler::move_to(at::Device device) {
  // A loss on the CPU does not draw it back from a device, which would have to be waited for.
  if (device.is_cpu() || !scale_.factor.is_cpu()) return;
  scale_ = {scale_.factor.to(device), scale_.streak.to(device)};
}

void GradScaler::update(const at::Tensor& overflow, bool is_new) {
  if (is_new) {
    before_ = scale_;
    ++updates_;
  }
  const at::Device device = overflow.device();
  overflow_ = is_new ? overflow : at::maximum(overflow_.to(device), overflow);
  Scale next{before_.factor.to(device).clone(), before_.streak.to(device).clone()};
  detail::update_loss_scale(next.factor, next.streak, overflow_, options_.growth_factor,
                            options_.backoff_factor, options_.growth_interval);
  next.factor.clamp_min_(least_scale);
  scale_ = std::move(next);
}

StateDict GradScaler::state_dict() const {
  return {{"scale", scale_.factor.clone()}, {"streak", scale_.streak.clone()}};
}

Stateful::Commit GradScaler::prepare_load(const StateDict& saved) {
  constexpr auto caller = "GradScaler::prepare_load";
  const auto read = [&](const char* name) {
    const auto* value = saved.find(name);
    if (value == nullptr || value->numel() != 1) {
      fail(caller, "this is not the state of a GradScaler: it has no ", detail::quote(name), ".");
    }
    return value->item<double>();
  };
  const double factor = read("scale");
  const double streak = read("streak");
  if (!is_usable_scale(factor) || !(streak >= 0)) {
    fail(caller, "no GradScaler has the scale ", factor, " after ", streak, " good steps.");
  }
  // The interval may be shorter now, and the scale grows only when the streak equals it.
  const int64_t kept =
      std::llround(std::min(streak, static_cast<double>(options_.growth_interval - 1)));
  return [this, loaded = Scale{at::scalar_tensor(factor, at::kFloat),
                               at::scalar_tensor(kept, at::kInt)}] {
    scale_ = loaded;
    overflow_.reset();
  };
}

}  // namespace thaw
