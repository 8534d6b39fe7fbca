#include <ATen/ATen.h>

#include <thaw/ops/linear.h>
#include <thaw/softmax/cross_entropy.h>

#include "compat/autocast.h"
#include "compat/fusion.h"
#include "compat/host.h"
#include "compat/node.h"
#include "compat/tensor.h"
#include "core/adapter.h"
#include "softmax/backend.h"
#include "softmax/checks.h"
#include "softmax/chunked_loss.h"
#include "softmax/composite.h"
#include "softmax/objective.h"
#include "softmax/row_losses.h"
#include "softmax/whole_loss.h"

namespace thaw {
namespace detail {
namespace {

using Gradients = PerOperand<at::Tensor>;

/// For higher derivatives, whose graph holds on to all the logits in any case.
Gradients differentiable_gradients(const LinearLayer& layer, const Objective& objective,
                                   const at::Tensor& d_loss) {
  const NoAutocastScope no_autocast;
  const at::Tensor x = without_ignored_rows(layer.x.to(math_dtype(layer.x)), objective.targets,
                                            objective.ignore_index);
  const at::Tensor weight = layer.weight.to(x.scalar_type());
  const at::Tensor product = x.mm(weight.t());
  const RowLosses rows = row_losses(layer.bias.defined() ? product + layer.bias : product,
                                    objective, {.d_loss = d_loss, .temperature = true});
  return {.x = rows.d_logits.mm(weight),
          .weight = rows.d_logits.t().mm(x),
          .temperature = rows.d_temperature,
          .bias = layer.bias.defined() ? rows.d_logits.sum(0) : at::Tensor()};
}

/// Puts `loss` on the graph. `first_derivatives` has the arguments of whole_gradients.
template <class FirstDerivatives>
void record(const at::Tensor& loss, const LinearLayer& layer, const Objective& objective,
            const at::Tensor& logits, FirstDerivatives first_derivatives) {
  auto backward = [kept = objective.without_tensors(), dtype = layer.dtype,
                   first_derivatives = std::move(first_derivatives)](
                      const at::Tensor& d_loss, const BackwardContext& context) mutable {
    const auto saved = [&](size_t index) {
      return context.saved(Objective::saved_tensors + index);
    };
    const LinearLayer layer{saved(0), saved(1), saved(2), dtype};
    const Objective objective = kept.restored(context);
    const Gradients found = at::GradMode::is_enabled()
                                ? differentiable_gradients(layer, objective, d_loss)
                                : first_derivatives(layer, objective, saved(3), d_loss,
                                                    {context.wants(0), context.wants(1),
                                                     context.wants(2), context.wants(3)});
    return std::vector{found.x, found.weight, found.temperature, found.bias};
  };
  const at::Tensor& learnt = objective.temperature.learnt;
  set_backward(loss, "thaw::LinearCrossEntropyBackward",
               {layer.x, layer.weight, learnt, layer.bias},
               {objective.targets, objective.class_weights, learnt, layer.x, layer.weight,
                layer.bias, logits},
               std::move(backward));
}

/// Three products in all, of which forward does one.
at::Tensor loss_at_once(const LinearLayer& layer, const Objective& objective) {
  at::Tensor logits, loss;
  {
    const at::NoGradGuard no_grad;
    logits = whole_logits(layer);
    loss = objective.reduce(row_losses(logits, objective).losses);
  }
  if (layer.needed_gradients(objective.temperature).any())
    record(loss, layer, objective, logits, whole_gradients);
  return loss;
}

/// Whether leaving the ignored rows out of the products saves more than copying the others costs.
bool gains_by_gathering(const LinearLayer& layer, const Objective& objective) {
  const int64_t skipped_logits = objective.ignored_rows * layer.weight.size(0);
  return skipped_logits >= 64 * layer.x.size(0) && skipped_logits * layer.x.size(1) >= 1 << 20;
}

at::Tensor loss_of_counted_rows(LinearLayer layer, Objective objective) {
  const int64_t all = layer.x.size(0);
  const at::Tensor rows = objective.counted_rows();
  layer.x = layer.x.index_select(0, rows);
  objective.targets = objective.targets.index_select(0, rows);
  objective.ignored_rows = 0;
  const at::Tensor loss = loss_at_once(layer, objective);
  return objective.factor ? loss : loss.new_zeros({all}).index_copy(0, rows, loss);
}

/// `d_loss`, as for row_losses, is needed only if a gradient is wanted.
ChunkedLoss chunked_cross_entropy(const LinearLayer& layer, const Objective& objective,
                                  const at::Tensor& d_loss, PerOperand<bool> wanted) {
  int64_t done = 0;
  const auto losses_of = [&](const at::Tensor& logits, const at::Tensor& rows) {
    Objective part = objective;
    part.targets = objective.soft() ? objective.targets.narrow(0, done, rows.numel())
                                    : objective.targets.index_select(0, rows);
    done += rows.numel();
    return row_losses(
        logits, part,
        {.d_loss = d_loss.defined() && !objective.factor ? d_loss.index_select(0, rows) : d_loss,
         .temperature = wanted.temperature,
         .may_overwrite_logits = true});
  };
  return chunked_loss(layer, objective.counted_rows(), wanted, losses_of);
}

/// With early gradients there are three products in all. Otherwise backward computes the logits
/// again: four.
at::Tensor loss_in_chunks(const LinearLayer& layer, const Objective& objective) {
  const PerOperand<bool> needed = layer.needed_gradients(objective.temperature);
  const bool is_early = needed.any() && objective.factor && layer.allows_early_gradients();
  ChunkedLoss result;
  at::Tensor loss;
  {
    const at::NoGradGuard no_grad;
    result = is_early ? chunked_cross_entropy(layer, objective,
                                              layer.x.new_ones({}, math_dtype(layer.x)), needed)
                      : chunked_cross_entropy(layer, objective, {}, {});
    loss = objective.reduce(result.losses);
  }
  if (!needed.any()) return loss;
  record(loss, layer, objective, {},
         [early = is_early ? std::optional(std::move(result.gradients)) : std::nullopt](
             const LinearLayer& layer, const Objective& objective, const at::Tensor& /*logits*/,
             const at::Tensor& d_loss, PerOperand<bool> wanted) mutable {
           return early ? scale_early_gradients(early, d_loss)
                        : chunked_cross_entropy(layer, objective, d_loss, wanted).gradients;
         });
  return loss;
}

at::Tensor fused_loss(const LinearLayer& layer, const Objective& objective) {
  const int64_t rows = layer.x.size(0);
  if (!gains_by_gathering(layer, objective)) {
    if (fits_one_chunk(layer, rows)) return loss_at_once(layer, objective);
  } else if (fits_one_chunk(layer, rows - objective.ignored_rows)) {
    return loss_of_counted_rows(layer, objective);
  }
  return loss_in_chunks(layer, objective);
}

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
  // The gradient of the targets is as large as all the logits, so there is nothing to save. An
  // adapter joins in only where a layer's product is asked for.
  if (detail::needs_gradient(targets) || detail::is_adapted(weight)) {
    const ops::ExactRowsScope rows(false);  // As in the fused form.
    const at::Tensor counted = detail::without_ignored_rows(x, targets, options.ignore_index);
    return cross_entropy(ops::linear(counted, weight, bias), targets, options);
  }
  auto layer = detail::LinearLayer::of(x, weight, bias);
  // An ignored row has a gradient of zero, but zero times NaN is NaN. Only the CPU can look first.
  if (!x.is_cpu() &&
      (objective.ignored_rows > 0 || !detail::known_on_host(objective.targets).defined())) {
    layer.x = detail::without_ignored_rows(layer.x, objective.targets, options.ignore_index);
  }
  return objective.shaped(detail::fused_loss(layer, objective), x);
}

}  // namespace thaw
