#include <cmath>
#include <map>
#include <tuple>
#include <unordered_set>

#include <ATen/ATen.h>
#include <torch/serialize/archive.h>

#include <thaw/train/adamw.h>

#include "compat/operators.h"
#include "compat/step_operators.h"
#include "compat/swapped.h"
#include "compat/tensor.h"
#include "core/messages.h"
#include "train/optim/adamw_state.h"

namespace thaw {
namespace {

using StockAdamWOptions = torch::optim::AdamWOptions;
using AdamWState = torch::optim::AdamWParamState;

StockAdamWOptions checked_options(const AdamWOptions& options) {
  const auto check = [](std::string_view name, double value, double limit) {
    if (value >= 0 && value < limit) return;
    detail::fail("AdamW", name, " is ", value, ", but must be at least 0 and below ", limit, ".");
  };
  check("lr", options.lr, INFINITY);
  check("weight_decay", options.weight_decay, INFINITY);
  check("beta1", options.beta1, 1.0);
  check("beta2", options.beta2, 1.0);
  check("eps", options.eps, INFINITY);
  return StockAdamWOptions(options.lr)
      .weight_decay(options.weight_decay)
      .betas({options.beta1, options.beta2})
      .eps(options.eps)
      .amsgrad(options.amsgrad);
}

/// Model::parameters() lists a tied tensor under each of its owners.
std::vector<at::Tensor> without_repeats(std::vector<at::Tensor> tensors) {
  std::unordered_set<const void*> seen;
  std::erase_if(tensors,
                [&](const auto& t) { return !seen.insert(detail::identity_of(t)).second; });
  return tensors;
}

bool needs_update(const at::Tensor& parameter) {
  return parameter.requires_grad() && parameter.grad().defined();
}

/// The kernel walks its tensors through memory side by side, so they must be laid out alike.
at::Tensor laid_out_like(const at::Tensor& tensor, const at::Tensor& weights) {
  if (!tensor.defined()) return at::zeros_like(weights);
  const bool alike = tensor.strides() == weights.strides() && tensor.dtype() == weights.dtype() &&
                     tensor.device() == weights.device();
  return alike ? tensor : at::empty_like(weights).copy_(tensor);
}

at::Tensor weights_to_update(const at::Tensor& parameter,
                             std::unique_ptr<torch::optim::OptimizerParamState>& state) {
  at::Tensor dense = parameter.is_non_overlapping_and_dense() ? parameter : parameter.contiguous();
  if (!parameter.is_floating_point() || parameter.element_size() >= 4) return dense;
  at::Tensor& wide = detail::WideAdamWState::widen(state).weights;
  const at::Tensor present = dense.to(at::kFloat);
  if (!wide.defined()) return wide = present;
  wide = laid_out_like(wide, present);
  // A value that something else has written since, such as a load, is taken over.
  return at::where_out(wide, wide.to(parameter.scalar_type()) == parameter, wide, present);
}

std::string wide_weights_key(size_t group, size_t position) {
  return detail::concat("float32_weights_", group, "_", position);
}

at::Tensor skipped_steps(const AdamWState& state) {
  const auto* wide = dynamic_cast<const detail::WideAdamWState*>(&state);
  return wide != nullptr ? wide->skipped : at::Tensor();
}

/// Parameters that one call of the kernel updates: of one group, device, dtype and count of steps,
/// both taken and skipped.
class FusedBatch {
 public:
  /// `weights` is the parameter, or a dense copy that the kernel is to update in its place.
  void add(const at::Tensor& parameter, const at::Tensor& weights, AdamWState& state,
           bool amsgrad) {
    const auto append = [](std::vector<at::Tensor>& list, const at::Tensor& tensor) {
      list.push_back(tensor.is_complex() ? at::view_as_real(tensor) : tensor);
    };
    const auto append_moment = [&](std::vector<at::Tensor>& list, at::Tensor& moment) {
      moment = laid_out_like(moment, weights);
      append(list, moment);
    };
    targets_.emplace_back(parameter, weights);
    states_.push_back(&state);
    append(tensors_.weights, weights);
    append(tensors_.gradients, laid_out_like(parameter.grad(), weights));
    append_moment(tensors_.means, state.exp_avg());
    append_moment(tensors_.squares, state.exp_avg_sq());
    if (amsgrad) append_moment(tensors_.max_squares, state.max_exp_avg_sq());
  }

  /// With a `skip`, the states must be wide.
  void update(const StockAdamWOptions& options, const at::Tensor& skip) const {
    const auto [beta1, beta2] = options.betas();
    const int64_t step = states_.front()->step();
    const at::Device device = tensors_.weights.front().device();
    const at::Tensor skipped = skipped_steps(*states_.front());
    if (!skip.defined() && !skipped.defined()) {
      detail::fused_adamw(tensors_, step, options.lr(), beta1, beta2, options.weight_decay(),
                          options.eps());
    } else {
      const auto counts = at::device(device).dtype(at::kLong);
      const at::Tensor before = skipped.defined() ? skipped.to(device) : at::zeros({}, counts);
      const at::Tensor now = skip.defined() ? skip.to(device) : skip;
      detail::fused_adamw_unless(now, tensors_, (step - before).to(at::kFloat), options.lr(), beta1,
                                 beta2, options.weight_decay(), options.eps());
      const at::Tensor after = now.defined() ? before + now.to(counts) : before;
      for (auto* state : states_) static_cast<detail::WideAdamWState*>(state)->skipped = after;
    }
    for (const auto& [parameter, weights] : targets_) {
      if (!weights.is_same(parameter)) parameter.copy_(weights);
      // Not every libtorch counts the kernel as a write, and autograd's checks rely on the count.
      detail::count_change(parameter);
    }
  }

 private:
  std::vector<std::pair<at::Tensor, at::Tensor>> targets_;
  std::vector<AdamWState*> states_;
  detail::AdamWTensors tensors_;
};

void check_updatable(const at::Tensor& parameter, const AdamWState* state) {
  constexpr std::string_view caller = "AdamW::step";
  detail::check_not_swapped(caller, parameter);
  if (parameter.grad().layout() != at::kStrided) {
    detail::fail(caller, "a parameter of shape ", parameter.sizes(),
                 " has a sparse gradient. Make its Embedding with sparse(false).");
  }
  if (state != nullptr && state->exp_avg().defined() &&
      state->exp_avg().sizes() != parameter.sizes()) {
    detail::fail(caller, "a parameter has changed its shape from ", state->exp_avg().sizes(),
                 " to ", parameter.sizes(), " since its last update. Make a new optimizer.");
  }
}

}  // namespace

AdamW::AdamW(const std::vector<ParameterGroup>& groups, const AdamWOptions& options)
    : torch::optim::AdamW(std::vector<torch::optim::OptimizerParamGroup>(),
                          checked_options(options)) {
  detail::add_groups("AdamW", *this, groups);
}

AdamW::AdamW(std::vector<at::Tensor> parameters, const AdamWOptions& options)
    : AdamW(std::vector{ParameterGroup{.parameters = without_repeats(std::move(parameters))}},
            options) {}

at::Tensor AdamW::step(LossClosure closure) {
  at::Tensor loss;
  if (closure) {
    const at::AutoGradMode enabled(true);
    loss = closure();
  }
  update({});
  return loss;
}

void AdamW::step_unless(const at::Tensor& skip) {
  if (!skip.defined() || skip.numel() != 1) {
    detail::fail("AdamW::step_unless", "`skip` must be one value, but has ", skip.numel(), ".");
  }
  update(skip.reshape({}).ne(0).to(at::kFloat));
}

void AdamW::update(const at::Tensor& skip) {
  const at::NoGradGuard no_grad;
  for (const auto& group : param_groups_) {
    for (const auto& parameter : group.params()) {
      if (!needs_update(parameter)) continue;
      const auto found = state_.find(detail::identity_of(parameter));
      check_updatable(parameter, found == state_.end()
                                     ? nullptr
                                     : static_cast<AdamWState*>(found->second.get()));
    }
  }
  for (const auto& group : param_groups_) {
    const auto& options = static_cast<const StockAdamWOptions&>(group.options());
    using Key = std::tuple<int64_t, const void*, at::DeviceType, at::DeviceIndex, at::ScalarType>;
    std::map<Key, FusedBatch> batches;
    for (const auto& parameter : group.params()) {
      if (!needs_update(parameter)) continue;
      auto& slot = state_[detail::identity_of(parameter)];
      if (!slot) slot = std::make_unique<AdamWState>();
      if (skip.defined()) detail::WideAdamWState::widen(slot);
      const at::Tensor weights = weights_to_update(parameter, slot);
      auto& state = static_cast<AdamWState&>(*slot);
      const at::Device device = parameter.device();
      const Key key(++state.step(), detail::identity_of(skipped_steps(state)), device.type(),
                    device.index(), weights.scalar_type());
      batches[key].add(parameter, weights, state, options.amsgrad());
    }
    for (const auto& [_, batch] : batches) batch.update(options, skip);
  }
}

void AdamW::save(torch::serialize::OutputArchive& archive) const {
  for (const auto& [_, state] : state_) detail::WideAdamWState::settle(*state);
  torch::optim::AdamW::save(archive);
  for (size_t group = 0; group < param_groups_.size(); ++group) {
    const auto& parameters = param_groups_[group].params();
    for (size_t i = 0; i < parameters.size(); ++i) {
      const auto state = state_.find(detail::identity_of(parameters[i]));
      if (state == state_.end()) continue;
      const at::Tensor wide = detail::WideAdamWState::weights_of(*state->second);
      if (wide.defined()) archive.write(wide_weights_key(group, i), c10::IValue(wide));
    }
  }
}

void AdamW::load(torch::serialize::InputArchive& archive) {
  torch::optim::AdamW::load(archive);
  for (size_t group = 0; group < param_groups_.size(); ++group) {
    const auto& parameters = param_groups_[group].params();
    for (size_t i = 0; i < parameters.size(); ++i) {
      if (c10::IValue wide; archive.try_read(wide_weights_key(group, i), wide)) {
        detail::WideAdamWState::widen(state_.at(detail::identity_of(parameters[i]))).weights =
            wide.toTensor();
      }
    }
  }
}

}  // namespace thaw
