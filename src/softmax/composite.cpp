#include "softmax/composite.h"

#include <ATen/ATen.h>

#include "softmax/backend.h"

namespace thaw::detail {

at::Tensor temperature_tensor(const Temperature& temperature) {
  return temperature.tensor().defined() ? temperature.tensor().reshape({})
                                        : at::scalar_tensor(temperature.value(), at::kDouble);
}

at::Tensor without_ignored_rows(const at::Tensor& x, const at::Tensor& targets, int64_t ignored) {
  if (targets.is_floating_point()) return x;
  return x.masked_fill((targets.to(x.device(), at::kLong) == ignored).unsqueeze(-1), 0);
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
  const at::Tensor masked = log_p.isneginf();
  at::Tensor weights = options.class_weights;
  if (weights.defined()) weights = weights.detach().to(log_p.options());

  at::Tensor skipped = masked.all(-1, /*keepdim=*/true);
  at::Tensor shares;
  at::Tensor counts = at::ones_like(skipped, log_p.scalar_type());
  if (targets.is_floating_point()) {
    shares = targets.to(log_p.options());
  } else {
    const at::Tensor labels = targets.to(log_p.device(), at::kLong).unsqueeze(-1);
    const at::Tensor ignored = labels == options.ignore_index;
    shares = at::zeros_like(log_p).scatter(-1, labels.masked_fill(ignored, 0), 1);
    if (weights.defined()) counts = (shares * weights).sum(-1, /*keepdim=*/true);
    counts = counts.masked_fill(ignored, 0);
    skipped = skipped | ignored;
  }
  if (const double smoothing = options.label_smoothing; smoothing > 0) {
    const at::Tensor open = masked.logical_not().to(log_p.scalar_type());
    shares =
        shares * (1 - smoothing) + open * smoothing / open.sum(-1, /*keepdim=*/true).clamp_min(1);
  }
  if (weights.defined()) shares = shares * weights;
  shares = shares.masked_fill(skipped, 0);
  const at::Tensor losses = (shares * log_p.neg().masked_fill(masked & (shares == 0), 0)).sum(-1);
  return reduce_losses(losses, counts, options.reduction, options.denominator);
}

at::Tensor composite_cross_entropy(const at::Tensor& logits, const at::Tensor& targets,
                                   const CrossEntropyOptions& options) {
  const at::Tensor counted = without_ignored_rows(logits, targets, options.ignore_index);
  return composite_loss(composite_softmax(counted, options.temperature, -1, /*log=*/true), targets,
                        options);
}

}  // namespace thaw::detail
