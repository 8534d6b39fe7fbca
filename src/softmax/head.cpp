#include <ostream>

#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/serialize/archive.h>

#include <thaw/core/device.h>
#include <thaw/ops/linear.h>
#include <thaw/softmax/head.h>
#include <thaw/softmax/softmax.h>

#include "compat/autocast.h"
#include "compat/fusion.h"
#include "core/adapter.h"
#include "core/messages.h"
#include "softmax/backend.h"
#include "softmax/checks.h"
#include "softmax/head_loss.h"

namespace thaw {
namespace {

constexpr std::string_view head_name = "SoftmaxHead";

/// Stays on the graph, so that a backward fails rather than training nothing.
struct UnnormalizedOutput : torch::autograd::Function<UnnormalizedOutput> {
  static at::Tensor forward(torch::autograd::AutogradContext* /*context*/,
                            const at::Tensor& logits) {
    return logits.detach();
  }

  static torch::autograd::variable_list backward(
      torch::autograd::AutogradContext* /*context*/,
      const torch::autograd::variable_list& /*gradients*/) {
    detail::fail(head_name,
                 "backprop is not supported for an unnormalized Softmax layer. Call train() first, "
                 "or use logits().");
  }
};

int64_t width_of_sample(const at::Tensor& x) {
  detail::check_floats(head_name, "the sample input", x);
  return x.size(-1);
}

int64_t classes_of_sample(const at::Tensor& x, const at::Tensor& y) {
  if (y.defined() && y.is_floating_point() && x.defined() &&
      y.dim() >= std::max<int64_t>(x.dim(), 1)) {
    return y.size(-1);
  }
  if (!y.defined() || y.numel() == 0 || y.is_floating_point()) {
    detail::fail(
        head_name,
        "the sample targets must be probabilities [..., classes] or at least one integer label.");
  }
  return y.max().item<int64_t>() + 1;
}

at::TensorOptions placement_of_sample(const at::Tensor& x) {
  detail::check_floats(head_name, "the sample input", x);
  // Under autocast an activation is of half precision although the weights around it are not.
  return detail::autocast_dtype(x.device().type()) ? x.options().dtype(detail::math_dtype(x))
                                                   : x.options();
}

}  // namespace

SoftmaxHeadImpl::SoftmaxHeadImpl(int64_t in_features, int64_t classes, SoftmaxHeadOptions options)
    : SoftmaxHeadImpl(in_features, classes, current_device(), std::move(options)) {}

SoftmaxHeadImpl::SoftmaxHeadImpl(const at::Tensor& x, const at::Tensor& y,
                                 SoftmaxHeadOptions options)
    : SoftmaxHeadImpl(width_of_sample(x), classes_of_sample(x, y), placement_of_sample(x),
                      std::move(options)) {}

SoftmaxHeadImpl::SoftmaxHeadImpl(int64_t in_features, int64_t classes, at::TensorOptions placement,
                                 SoftmaxHeadOptions options)
    : options(std::move(options)),
      in_features_(in_features),
      classes_(classes),
      placement_(placement) {
  SoftmaxHeadImpl::reset();
}

void SoftmaxHeadImpl::reset() {
  if (in_features_ < 1 || classes_ < 1) {
    detail::fail(head_name, "it needs at least one input feature and one class, but was given ",
                 in_features_, " and ", classes_, ".");
  }
  detail::check_classes(head_name, classes_);
  for (const double value :
       {options.temperature, options.min_temperature, options.max_temperature}) {
    detail::check_temperature(head_name, value);
  }
  if (options.min_temperature > options.max_temperature) {
    detail::fail(head_name, "min_temperature is above max_temperature.");
  }
  if (!temperature_.defined()) range_ = {options.min_temperature, options.max_temperature};
  widen_range(options.temperature);
  const at::NoGradGuard no_grad;
  const auto make = [&](at::IntArrayRef shape, const SoftmaxHeadOptions::Initializer& initialize) {
    at::Tensor tensor = at::zeros(shape, placement_);
    if (initialize) initialize(tensor);
    return tensor;
  };
  weight = register_parameter("weight", make({classes_, in_features_}, options.init_weight));
  if (options.bias) bias = register_parameter("bias", make({classes_}, options.init_bias));

  const at::Tensor start =
      at::scalar_tensor(options.temperature, at::kDouble).to(home_of_temperature(weight.device()));
  temperature_ = options.learn_temperature ? register_parameter("temperature", start)
                                           : register_buffer("temperature", start);
}

at::Tensor SoftmaxHeadImpl::forward(const at::Tensor& x) {
  const at::Tensor z = logits(x);
  if (options.normalize_outputs || is_training()) {
    return softmax(z, {.temperature = valid_temperature()});
  }
  return detail::can_fuse({z}) ? UnnormalizedOutput::apply(z) : z;
}

at::Tensor SoftmaxHeadImpl::logits(const at::Tensor& x) const {
  detail::check_linear(head_name, x, weight, bias);
  const ops::ExactRowsScope rows(false);  // As in the fused loss.
  return ops::linear(x, weight, bias);
}

at::Tensor SoftmaxHeadImpl::loss(const at::Tensor& x, const at::Tensor& targets,
                                 CrossEntropyOptions loss_options) const {
  using detail::HeadLoss;
  const detail::Interest interest = HeadLoss::interest_in(*this);
  if (interest == detail::Interest::none)
    return HeadLoss::fused(*this, x, targets, std::move(loss_options));
  const auto seen = std::make_shared<at::Tensor>();
  const at::Tensor probabilities = HeadLoss::probabilities(*this, x, seen);
  return HeadLoss::after_hooks(*this, interest, *seen, probabilities, targets, loss_options);
}

Categorical SoftmaxHeadImpl::distribution(const at::Tensor& x,
                                          CategoricalOptions distribution_options) const {
  using detail::HeadLoss;
  at::Tensor input = x;
  if (const auto interest = HeadLoss::interest_in(*this); interest != detail::Interest::none) {
    const auto seen = std::make_shared<at::Tensor>();
    const at::Tensor probabilities = HeadLoss::probabilities(*this, x, seen);
    input = *seen;
    if (interest > detail::Interest::values) {
      detail::check_floats("SoftmaxHead::distribution", "what the hooks returned", probabilities);
      return Categorical(HeadLoss::logarithm(*this, input, probabilities), distribution_options);
    }
  }
  distribution_options.temperature = HeadLoss::temperature(*this, distribution_options.temperature);
  return Categorical(logits(input), distribution_options);
}

// It writes behind autograd's back, as the optimizer's step that made it necessary may have.
const at::Tensor& SoftmaxHeadImpl::valid_temperature() const {
  if (!options.learn_temperature) return temperature_;
  if (!temperature_.is_cpu()) {
    temperature_.variable_data().clamp_(range_.first, range_.second);
    return temperature_;
  }
  const auto value = temperature_.item<double>();
  const double valid = std::clamp(value, range_.first, range_.second);
  if (value < valid || value > valid) temperature_.variable_data().fill_(valid);
  return temperature_;
}

void SoftmaxHeadImpl::widen_range(double temperature) const {
  range_ = {std::min(range_.first, temperature), std::max(range_.second, temperature)};
}

double SoftmaxHeadImpl::temperature() const { return valid_temperature().item<double>(); }

void SoftmaxHeadImpl::set_temperature(double temperature) {
  detail::check_temperature("SoftmaxHead::set_temperature", temperature);
  widen_range(temperature);
  const at::NoGradGuard no_grad;
  temperature_.fill_(temperature);
}

void SoftmaxHeadImpl::fold_temperature() {
  detail::check_temperature("SoftmaxHead::fold_temperature", temperature());
  detail::refuse_adapted("SoftmaxHead::fold_temperature", *this);
  const at::NoGradGuard no_grad;
  weight.div_(temperature());
  if (bias.defined()) bias.div_(temperature());
  set_temperature(1);
}

// A fixed T is read at every call, and a learnt one has a gradient, neither of which should wait.
at::Device SoftmaxHeadImpl::home_of_temperature(at::Device device) const {
  return options.learn_temperature && !device.is_mps() ? device : at::kCPU;
}

void SoftmaxHeadImpl::to(at::Device device, at::ScalarType dtype, bool non_blocking) {
  const at::Tensor exact = temperature_.detach().to(home_of_temperature(device));
  Module::to(device, dtype, non_blocking);
  temperature_.set_data(exact);
}

void SoftmaxHeadImpl::to(at::ScalarType dtype, bool non_blocking) {
  to(weight.device(), dtype, non_blocking);
}

void SoftmaxHeadImpl::to(at::Device device, bool non_blocking) {
  const at::Tensor exact = temperature_.detach().to(home_of_temperature(device));
  temperature_.set_data(at::zeros({}, at::kFloat));  // What any device can take.
  const auto put_back = c10::make_scope_exit([&] { temperature_.set_data(exact); });
  Module::to(device, non_blocking);
}

void SoftmaxHeadImpl::before_load(StateDict& weights) const {
  if (const at::Tensor* loaded = weights.find("temperature")) {
    widen_range(detail::checked_temperature("load_state_dict", *loaded).value);
  } else {
    weights.insert("temperature", temperature_);
  }
}

void SoftmaxHeadImpl::before_save() const { valid_temperature(); }

void SoftmaxHeadImpl::save(torch::serialize::OutputArchive& archive) const {
  before_save();
  Module::save(archive);
}

void SoftmaxHeadImpl::load(torch::serialize::InputArchive& archive) {
  at::Tensor saved;
  if (archive.try_read("temperature", saved)) {
    widen_range(detail::checked_temperature("SoftmaxHead::load", saved).value);
    Module::load(archive);
    return;
  }
  archive.read("weight", weight);
  if (bias.defined()) archive.read("bias", bias);
}

void SoftmaxHeadImpl::pretty_print(std::ostream& stream) const {
  stream << "thaw::SoftmaxHead(in_features=" << weight.size(1) << ", classes=" << weight.size(0)
         << ", temperature=" << temperature() << ")";
}

}  // namespace thaw
