#include "softmax/class_shares.h"

#include <ATen/ATen.h>

namespace thaw::detail {
namespace {

/// A class without a share costs nothing, even if it is impossible.
at::Tensor weighted_sum(const at::Tensor& shares, const at::Tensor& log_p) {
  return (shares * log_p.neg().masked_fill(log_p.isneginf() & (shares == 0), 0)).sum(-1);
}

at::Tensor plus(const at::Tensor& sum, const at::Tensor& term) {
  return sum.defined() ? sum + term : term;
}

}  // namespace

ClassShares::ClassShares(const at::Tensor& log_p, const at::Tensor& targets,
                         const at::Tensor& class_weights, double smoothing,
                         const at::Tensor& skipped)
    : log_p_(log_p) {
  const at::ScalarType dtype = log_p.scalar_type();
  if (targets.is_floating_point()) {
    of_each_ = targets.to(dtype) * (1 - smoothing);
  } else {
    labels_ = targets.unsqueeze(-1).masked_fill(skipped, 0);
    of_label_ = skipped.logical_not().to(dtype) * (1 - smoothing);
    if (class_weights.defined()) of_label_ = of_label_ * class_weights.index({labels_});
  }
  if (smoothing > 0) {
    const at::Tensor open = log_p.isneginf().logical_not().to(dtype);
    of_each_ = plus(of_each_, open * (smoothing / open.sum(-1, /*keepdim=*/true).clamp_min(1)));
  }
  if (!of_each_.defined()) return;
  if (class_weights.defined()) of_each_ = of_each_ * class_weights;
  of_each_ = of_each_.masked_fill(skipped, 0);
}

at::Tensor ClassShares::losses() const {
  at::Tensor sum;
  if (of_label_.defined()) sum = weighted_sum(of_label_, log_p_.gather(-1, labels_));
  return of_each_.defined() ? plus(sum, weighted_sum(of_each_, log_p_)) : sum;
}

at::Tensor ClassShares::excess() const {
  const at::Tensor total =
      of_each_.defined() ? plus(of_label_, of_each_.sum(-1, /*keepdim=*/true)) : of_label_;
  at::Tensor excess = log_p_.exp() * total;
  if (of_label_.defined()) excess.scatter_add_(-1, labels_, of_label_.neg());
  return of_each_.defined() ? excess.sub_(of_each_) : excess;
}

}  // namespace thaw::detail
