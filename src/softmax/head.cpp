#include <ostream>

#include <ATen/ATen.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/serialize/archive.h>

#include <thaw/core/device.h>
#include <thaw/softmax/head.h>
#include <thaw/softmax/softmax.h>

#include "core/autocast_state.h"
#include "core/messages.h"
#include "softmax/backend.h"
#include "softmax/checks.h"
#include "softmax/matmul.h"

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

int64_t classes_of_sample(const at::Tensor& y) {
  if (y.defined() && y.is_floating_point() && y.dim() > 0) return y.size(-1);
  if (!y.defined() || y.numel() == 0 || y.is_floating_point()) {
    detail::fail(head_name, "the sample targets must be probabilities or at least one label.");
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
    : SoftmaxHeadImpl(width_of_sample(x), classes_of_sample(y), placement_of_sample(x),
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
  detail::check_temperature(head_name, options.temperature);
  const at::NoGradGuard no_grad;
  const auto make = [&](at::IntArrayRef shape, const SoftmaxHeadOptions::Initializer& initialize) {
    at::Tensor tensor = at::zeros(shape, placement_);
    if (initialize) initialize(tensor);
    return tensor;
  };
  weight = register_parameter("weight", make({classes_, in_features_}, options.init_weight));
  if (options.bias) bias = register_parameter("bias", make({classes_}, options.init_bias));

  const at::Tensor start = at::scalar_tensor(options.temperature, at::kDouble).to(weight.device());
  temperature_ = options.learn_temperature ? register_parameter("temperature", start)
                                           : register_buffer("temperature", start);
}

at::Tensor SoftmaxHeadImpl::forward(const at::Tensor& x) {
  if (!options.normalize_outputs && !is_training()) return UnnormalizedOutput::apply(logits(x));
  return softmax(logits(x), {.temperature = temperature_});
}

at::Tensor SoftmaxHeadImpl::logits(const at::Tensor& x) const {
  detail::check_linear(head_name, x, weight, bias);
  return detail::linear(x, weight, bias);
}

at::Tensor SoftmaxHeadImpl::loss(const at::Tensor& x, const at::Tensor& targets,
                                 CrossEntropyOptions loss_options) const {
  loss_options.temperature =
      temperature_ * detail::checked_temperature(head_name, loss_options.temperature);
  return linear_cross_entropy(x, weight, bias, targets, loss_options);
}

double SoftmaxHeadImpl::temperature() const { return temperature_.item<double>(); }

void SoftmaxHeadImpl::set_temperature(double temperature) {
  detail::check_temperature("SoftmaxHead::set_temperature", temperature);
  const at::NoGradGuard no_grad;
  temperature_.fill_(temperature);
}

void SoftmaxHeadImpl::fold_temperature() {
  detail::check_temperature("SoftmaxHead::fold_temperature", temperature());
  const at::NoGradGuard no_grad;
  weight.div_(temperature());
  if (bias.defined()) bias.div_(temperature());
  temperature_.fill_(1);
}

void SoftmaxHeadImpl::to(at::Device device, at::ScalarType dtype, bool non_blocking) {
  const at::Tensor exact = temperature_.detach().to(device);
  Module::to(device, dtype, non_blocking);
  temperature_.set_data(exact);
}

void SoftmaxHeadImpl::to(at::ScalarType dtype, bool non_blocking) {
  to(weight.device(), dtype, non_blocking);
}

void SoftmaxHeadImpl::to(at::Device device, bool non_blocking) { Module::to(device, non_blocking); }

void SoftmaxHeadImpl::before_load(StateDict& weights) const {
  if (const at::Tensor* loaded = weights.find("temperature")) {
    detail::checked_temperature("load_state_dict", *loaded);
  } else {
    weights.insert("temperature", temperature_);
  }
}

void SoftmaxHeadImpl::load(torch::serialize::InputArchive& archive) {
  at::Tensor saved;
  if (archive.try_read("temperature", saved)) {
    detail::checked_temperature("SoftmaxHead::load", saved);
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
