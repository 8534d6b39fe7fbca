#include <ATen/ATen.h>

#include <thaw/ops/linear.h>
#include <thaw/softmax/cross_entropy.h>

#include "compat/autocast.h"
#include "compat/fusion.h"
#include "compat/graph.h"
#include "softmax/backend.h"
#include "softmax/checks.h"
#include "softmax/chunked_loss.h"
#include "softmax/composite.h"
#include "softmax/objective.h"
#include "softmax/row_losses.h"

namespace thaw {
namespace detail {
namespace {

using torch::autograd::variable_list;

/// In the order of the Function's arguments.
variable_list as_list(const PerOperand<at::Tensor>& gradients) {
  return {gradients.x, gradients.weight, gradients.temperature, gradients.bias, {}, {}, {}};
}

/// For higher derivatives, whose graph holds on to all the logits in any case.
PerOperand<at::Tensor> differentiable_gradients(const LinearLayer& layer,
                                                const Objective& objective,
                                                const at::Tensor& d_losses) {
  const NoAutocastScope no_autocast;
  const at::Tensor x = without_ignored_rows(layer.x.to(math_dtype(layer.x)), objective.targets,
                                            objective.ignore_index);
  const at::Tensor weight = layer.weight.to(x.scalar_type());
  const at::Tensor product = x.mm(weight.t());
  const RowLosses rows = row_losses(layer.bias.defined() ? product + layer.bias : product,
                                    objective, {.d_losses = d_losses, .temperature = true});
  return {.x = rows.d_logits.mm(weight),
          .weight = rows.d_logits.t().mm(x),
          .temperature = rows.d_temperature,
          .bias = layer.bias.defined() ? rows.d_logits.sum(0) : at::Tensor()};
}

/// The gradients of a reduced loss are known up to one number, so forward computes those that are
/// wanted `early`, and backward only scales them: three products in all. Otherwise backward
/// computes the logits again: four products.
struct LinearCrossEntropy : torch::autograd::Function<LinearCrossEntropy> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& x,
                            const at::Tensor& weight, const at::Tensor& /*temperature*/,
                            const std::optional<at::Tensor>& bias, at::ScalarType dtype,
                            const Objective& objective, PerOperand<bool> early) {
    const LinearLayer layer{x, weight, bias.value_or(at::Tensor()), dtype};
    objective.save(context, {layer.x, layer.weight, layer.bias});
    context->saved_data["dtype"] = dtype;

    const bool any = early.x || early.weight || early.temperature || early.bias;
    const at::Tensor d_losses =
        any ? at::full(x.size(0), *objective.factor, x.options().dtype(math_dtype(x)))
            : at::Tensor();
    const ChunkedLoss result = chunked_loss(layer, objective, d_losses, early);
    if (any) context->saved_data["gradients"] = as_list(result.gradients);
    return objective.factor ? objective.reduce(result.losses, x) : result.losses;
  }

  static variable_list backward(torch::autograd::AutogradContext* context,
                                const variable_list& d_outputs) {
    const auto [objective, saved] = Objective::restore(context);
    const at::Tensor& d_loss = d_outputs[0];

    c10::IValue& early = context->saved_data["gradients"];
    if (!early.isNone() && !at::GradMode::is_enabled()) {
      // With no other reference left, autograd takes these over as .grad instead of copying them.
      variable_list gradients = early.toTensorVector();
      const bool may_come_again = backward_keeps_graph();
      if (!may_come_again) early = c10::IValue();
      const auto scale = in_plain_memory(d_loss).item<double>();
      for (at::Tensor& gradient : gradients) {
        if (gradient.defined() && may_come_again) gradient = gradient.clone();
        if (gradient.defined() && scale != 1) gradient.mul_(scale);
      }
      return gradients;
    }

    const LinearLayer layer{saved[0], saved[1], saved[2],
                            context->saved_data["dtype"].toScalarType()};
    const at::Tensor d_losses =
        objective.factor ? (d_loss * *objective.factor).expand(layer.x.size(0)) : d_loss;
    if (at::GradMode::is_enabled()) {
      return as_list(differentiable_gradients(layer, objective, d_losses));
    }
    const PerOperand<bool> wanted{.x = context->needs_input_grad(0),
                                  .weight = context->needs_input_grad(1),
                                  .temperature = context->needs_input_grad(2),
                                  .bias = layer.bias.defined() && context->needs_input_grad(3)};
    return as_list(chunked_loss(layer, objective, d_losses, wanted).gradients);
  }
};

}  // namespace
}  // namespace detail

at::Tensor linear_cross_entropy(const at::Tensor& x, const at::Tensor& weight,
                                const at::Tensor& bias, const at::Tensor& targets,
                                const CrossEntropyOptions& options) {
  constexpr std::string_view caller = "linear_cross_entropy";
  detail::check_linear(caller, x, weight, bias);
  const auto objective = detail::Objective::check(caller, x, weight.size(0), targets, options);
  if (!detail::can_fuse(
          {x, weight, bias, targets, options.temperature.tensor(), options.class_weights})) {
    const at::Tensor counted = detail::without_ignored_rows(x, targets, options.ignore_index);
    return detail::composite_cross_entropy(at::linear(counted, weight, bias), targets, options);
  }
  if (targets.requires_grad() && at::GradMode::is_enabled()) {
    // Their gradient is as large as all the logits, so there is nothing to save.
    const ops::ExactRowsScope rows(false);  // As in the fused form.
    return cross_entropy(ops::linear(x, weight, bias), targets, options);
  }

  at::ScalarType dtype = x.scalar_type();
  if (dtype != at::kDouble) dtype = detail::autocast_dtype(x.device().type()).value_or(dtype);

  // float16 gradients underflow without the loss scale, which only backward knows.
  detail::PerOperand<bool> early;
  if (at::GradMode::is_enabled() && objective.factor && dtype != at::kHalf) {
    early = {.x = x.requires_grad(),
             .weight = weight.requires_grad(),
             .temperature = objective.temperature.requires_grad(),
             .bias = bias.defined() && bias.requires_grad()};
  }
  const at::Tensor loss = detail::LinearCrossEntropy::apply(
      detail::as_rows(x), weight, objective.temperature,
      bias.defined() ? std::optional(bias) : std::nullopt, dtype, objective, early);
  return objective.factor ? loss : objective.reduce(loss, x);
}

}  // namespace thaw
