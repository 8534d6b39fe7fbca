#include "softmax/row_losses.h"

#include <numeric>
#include <vector>

#include <ATen/ATen.h>

#include <thaw/softmax/softmax.h>

#include "compat/parallel.h"
#include "kernels/cross_entropy.h"
#include "softmax/backend.h"
#include "softmax/class_shares.h"

namespace thaw::detail {
namespace {

template <class T>
T* data_or_null(const at::Tensor& tensor) {
  return tensor.defined() ? tensor.data_ptr<std::remove_const_t<T>>() : nullptr;
}

template <class T>
RowLosses row_losses_cpu(const at::Tensor& logits, const Objective& objective,
                         const RowGradients& wanted) {
  const at::ScalarType dtype = math_dtype(logits);
  const at::Tensor x = contiguous_as(logits, dtype);
  const at::Tensor targets = contiguous_as(objective.targets, objective.soft() ? dtype : at::kLong);
  const at::Tensor d_loss = contiguous_as(wanted.d_loss, dtype);
  const T* d_losses = data_or_null<const T>(d_loss);
  const bool is_shared = d_losses != nullptr && objective.factor;

  RowLosses result{.losses = empty_for_writing(x.size(0), x.options())};
  if (d_loss.defined()) {
    const bool in_place = wanted.may_overwrite_logits || !x.is_same(logits);
    result.d_logits = in_place ? x : empty_for_writing(x.sizes(), x.options());
  }
  std::vector<T> shares(wanted.temperature ? x.size(0) : 0);

  const kernels::CrossEntropy<T> problem{
      .classes = static_cast<size_t>(x.size(1)),
      .scale = inverse_of<T>(objective.temperature.value),
      .smoothing = static_cast<T>(objective.smoothing),
      .ignored_label = objective.ignore_index,
      .logits = x.data_ptr<T>(),
      .labels = objective.soft() ? nullptr : targets.data_ptr<int64_t>(),
      .probabilities = objective.soft() ? targets.data_ptr<T>() : nullptr,
      .class_weights = data_or_null<const T>(objective.class_weights),
      .d_losses = is_shared ? nullptr : d_losses,
      .d_every_loss = is_shared ? static_cast<T>(*d_losses * *objective.factor) : 0,
      .losses = data_or_null<T>(result.losses),
      .d_logits = data_or_null<T>(result.d_logits),
      .d_temperature = wanted.temperature ? shares.data() : nullptr};
  parallel_for(x.size(0), rows_per_thread(x.size(1)),
               [&](int64_t begin, int64_t end) { kernels::cross_entropy(problem, begin, end); });
  if (wanted.temperature) {
    result.d_temperature =
        cpu_scalar(std::accumulate(shares.begin(), shares.end(), 0.0), at::kDouble);
  }
  return result;
}

RowLosses row_losses_aten(const at::Tensor& logits, const Objective& objective,
                          const RowGradients& wanted) {
  at::Tensor skipped = logits.detach().amax(1, /*keepdim=*/true).isneginf();
  if (!objective.soft()) skipped |= (objective.targets == objective.ignore_index).unsqueeze(1);
  const at::Tensor x = logits.to(math_dtype(logits)).masked_fill(skipped, 0);
  const at::Tensor temperature = objective.temperature.tensor();
  const at::Tensor log_p = thaw::log_softmax(x, {.temperature = temperature});
  const ClassShares shares(log_p, objective.targets, objective.class_weights, objective.smoothing,
                           skipped);
  RowLosses result{.losses = shares.losses()};
  if (!wanted.d_loss.defined()) return result;

  const at::Tensor d_losses =
      objective.factor ? (wanted.d_loss * *objective.factor).expand(x.size(0)) : wanted.d_loss;
  result.d_logits = shares.excess() * (d_losses.unsqueeze(1).masked_fill(skipped, 0) *
                                       inverse_of(temperature, x.scalar_type()));
  if (wanted.temperature) result.d_temperature = temperature_gradient(log_p, result.d_logits);
  return result;
}

}  // namespace

RowLosses row_losses(const at::Tensor& logits, const Objective& objective,
                     const RowGradients& wanted) {
  if (!use_kernels(logits)) return row_losses_aten(logits, objective, wanted);
  return logits.scalar_type() == at::kDouble ? row_losses_cpu<double>(logits, objective, wanted)
                                             : row_losses_cpu<float>(logits, objective, wanted);
}

}  // namespace thaw::detail
