#include <ATen/TensorOperators.h>

#include <thaw/analysis/statistics.h>

#include "analysis/rows.h"
#include "core/messages.h"

namespace thaw {

void ActivationStatistics::add(const at::Tensor& activations) {
  const at::Tensor rows =
      detail::to_rows("ActivationStatistics::add", "activations", activations, mean_, options_.dim);
  if (rows.size(0) == 0) return;
  const bool first = count() == 0;
  const at::Tensor scatter = mean_.add(rows).square().sum(0);
  const at::Tensor zeros = rows.eq(0).sum(0, false, at::kDouble);
  scatter_ = first ? scatter : scatter_ + scatter;
  zeros_ = first ? zeros : zeros_ + zeros;
  min_ = first ? rows.amin(0) : min_.minimum(rows.amin(0));
  max_ = first ? rows.amax(0) : max_.maximum(rows.amax(0));
}

at::Tensor ActivationStatistics::require(const at::Tensor& sum) const {
  if (count() == 0) detail::fail("ActivationStatistics", "no activations have been added");
  return sum;
}

at::Tensor ActivationStatistics::mean() const { return require(mean_.mean()).clone(); }
at::Tensor ActivationStatistics::variance() const { return require(scatter_) / count(); }
at::Tensor ActivationStatistics::min() const { return require(min_).clone(); }
at::Tensor ActivationStatistics::max() const { return require(max_).clone(); }
at::Tensor ActivationStatistics::zero_fraction() const { return require(zeros_) / count(); }

}  // namespace thaw
