#include "softmax/composite.h"

#include <ATen/ATen.h>

#include "compat/host.h"
#include "softmax/backend.h"
#include "softmax/class_shares.h"

namespace thaw::detail {

at::Tensor temperature_tensor(const Temperature& temperature) {
  return temperature.tensor().defined() ? temperature.tensor().reshape({})
                                        : at::scalar_tensor(temperature.value(), at::kDouble);
}

at::Tensor without_ignored_rows(const at::Tensor& x, const at::Tensor& targets, int64_t ignored) {
  if (targets.is_floating_point()) return x;
  return x.masked_fill((to_device_as(targets, x.device(), at::kLong) == ignored).unsqueeze(-1), 0);
}

at::Tensor composite_softmax(const at::Tensor& logits, const Temperature& temperature, int64_t dim,
                             bool log) {
  const at::Tensor x = logits.to(math_dtype(logits));
  const at::Tensor top = x.detach().amax(dim, /*keepdim=*/true);
  const at::Tensor empty = top.isneginf();
  // Nothing infinite is multiplied by 1 / T, or T's gradient would be NaN.
  const at::Tensor masked = x.isneginf();
  const at::Tensor scale = inverse_of(temperature_tensor(temperature), x.scalar_type());
  const at::Tensor z = ((x - top.masked_fill(empty, 0)).masked_fill(masked, 0) * scale)
                           .masked_fill(masked & ~empty, minus_infinity);
  return log ? z.log_softmax(dim).masked_fill(empty, minus_infinity)
             : z.softmax(dim).masked_fill(empty, 0);
}

at::Tensor reduce_losses(const at::Tensor& losses, const at::Tensor& counts, Reduction reduction,
                         std::optional<double> denominator) {
  if (reduction == Reduction::none) return losses;
  if (reduction == Reduction::sum) return losses.sum();
  if (denominator.value_or(0) > 0) return losses.sum() / *denominator;
  const at::Tensor total = counts.sum().to(losses.scalar_type());
  return losses.sum() / total.masked_fill(total == 0, 1);
}

at::Tensor composite_loss(const at::Tensor& log_probabilities, const at::Tensor& targets,
                          const CrossEntropyOptions& options) {
  const at::Tensor& log_p = log_probabilities;
  const auto beside = [&](const at::Tensor& tensor, at::ScalarType dtype) {
    return to_device_as(tensor, log_p.device(), dtype);
  };
  at::Tensor weights = options.class_weights;
  if (weights.defined()) weights = beside(weights.detach(), log_p.scalar_type());
  const bool soft = targets.is_floating_point();
  const at::Tensor wanted = beside(targets, soft ? log_p.scalar_type() : at::kLong);

  at::Tensor skipped = log_p.isneginf().all(-1, /*keepdim=*/true);
  at::Tensor counts = at::ones_like(skipped, log_p.scalar_type());
  if (!soft) {
    const at::Tensor labels = wanted.unsqueeze(-1), ignored = labels == options.ignore_index;
    if (weights.defined()) counts = weights.index({labels.masked_fill(ignored, 0)});
    counts = counts.masked_fill(ignored, 0);
    skipped = skipped | ignored;
  }
  const at::Tensor losses =
      ClassShares(log_p, wanted, weights, options.label_smoothing, skipped).losses();
  return reduce_losses(losses, counts, options.reduction, options.denominator);
}

at::Tensor composite_cross_entropy(const at::Tensor& logits, const at::Tensor& targets,
                                   const CrossEntropyOptions& options) {
  const at::Tensor counted = without_ignored_rows(logits, targets, options.ignore_index);
  return composite_loss(composite_softmax(counted, options.temperature, -1, /*log=*/true), targets,
                        options);
}

}  // namespace thaw::detail
