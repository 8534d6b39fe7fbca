#include <cmath>

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>

#include <thaw/analysis/moments.h>

namespace thaw::detail {

at::Tensor RunningMean::add(const at::Tensor& rows) {
  // Averaging the distances from one row leaves a constant feature with a variance of exactly 0.
  const at::Tensor batch_mean = rows[0] + (rows - rows[0]).mean(0);
  const at::Tensor earlier_mean = mean_.defined() ? mean_ : batch_mean;
  const at::Tensor shift = batch_mean - earlier_mean;
  const auto n = static_cast<double>(count_);
  const auto m = static_cast<double>(rows.size(0));
  at::Tensor terms = at::cat({rows - batch_mean, shift.unsqueeze(0) * std::sqrt(n * m / (n + m))});
  mean_ = earlier_mean + shift * (m / (n + m));
  count_ += rows.size(0);
  return terms;
}

void RunningMean::widen(int64_t width) {
  if (mean_.defined()) mean_ = at::constant_pad_nd(mean_, {0, width - mean_.size(0)});
}

}  // namespace thaw::detail
