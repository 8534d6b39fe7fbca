#include "softmax/row_divergences.h"

#include <ATen/ATen.h>

#include <thaw/softmax/softmax.h>

#include "compat/parallel.h"
#include "kernels/divergence.h"
#include "softmax/backend.h"

namespace thaw::detail {
namespace {

// These two leave out the factor T^2, and give each row's share of the temperature's gradient.

template <class T>
RowLosses divergences_cpu(const at::Tensor& student, const at::Tensor& teacher,
                          const CheckedTemperature& temperature, const at::Tensor& d_losses,
                          bool wants_temperature) {
  RowLosses result{.losses = at::empty(student.size(0), student.options())};
  if (d_losses.defined()) result.d_logits = student;
  if (wants_temperature) result.d_temperature = at::empty_like(result.losses);
  const kernels::Divergence<T> problem{
      .classes = static_cast<size_t>(student.size(1)),
      .scale = inverse_of<T>(temperature.value),
      .student = student.data_ptr<T>(),
      .teacher = teacher.data_ptr<T>(),
      .d_losses = d_losses.defined() ? d_losses.data_ptr<T>() : nullptr,
      .losses = result.losses.data_ptr<T>(),
      .d_temperature = wants_temperature ? result.d_temperature.data_ptr<T>() : nullptr};
  parallel_for(student.size(0), rows_per_thread(student.size(1)),
               [&](int64_t begin, int64_t end) { kernels::divergence(problem, begin, end); });
  return result;
}

RowLosses divergences_aten(const at::Tensor& student, const at::Tensor& teacher,
                           const CheckedTemperature& temperature, const at::Tensor& d_losses,
                           bool wants_temperature) {
  const auto weighted = [](const at::Tensor& weight, const at::Tensor& value) {
    return (weight * value).masked_fill_(weight == 0, 0);
  };
  const at::Tensor empty = (student.amax(1).isneginf() | teacher.amax(1).isneginf()).unsqueeze(1);
  const auto logarithms = [&](const at::Tensor& logits) {
    return logits.copy_(
        thaw::log_softmax(logits.masked_fill_(empty, 0), {.temperature = temperature.tensor()}));
  };
  const at::Tensor log_p = logarithms(student), log_q = logarithms(teacher);
  const at::Tensor q = log_q.exp();
  RowLosses result{.losses = weighted(q, log_q - log_p).sum(1).clamp_min(0)};
  if (!d_losses.defined()) return result;

  const at::Tensor factors = d_losses * inverse_of(temperature.tensor(), q.scalar_type());
  const at::Tensor excess = log_p.exp().sub_(q);
  if (wants_temperature) {
    const at::Tensor by_teacher = weighted(q, log_q - log_p - result.losses.unsqueeze(1));
    result.d_temperature =
        -factors * (weighted(excess, log_p) + weighted(by_teacher, log_q)).sum(1);
  }
  result.d_logits = excess.mul_(factors.unsqueeze(1));
  return result;
}

}  // namespace

RowLosses row_divergences(const at::Tensor& student, const at::Tensor& teacher,
                          const CheckedTemperature& temperature, const at::Tensor& d_losses,
                          bool wants_temperature) {
  const at::Tensor t = temperature.tensor(), square = t.square();
  const at::Tensor d_divergences =
      d_losses.defined() ? contiguous_as(d_losses * square, student.scalar_type()) : d_losses;
  const auto compute = !use_kernels(student)                  ? divergences_aten
                       : student.scalar_type() == at::kDouble ? divergences_cpu<double>
                                                              : divergences_cpu<float>;
  RowLosses result = compute(student, teacher, temperature, d_divergences, wants_temperature);
  if (wants_temperature) {
    const at::Tensor shares = result.d_temperature + 2 * t * d_losses * result.losses;
    result.d_temperature = shares.sum().to(temperature_options(student));
  }
  result.losses.mul_(square);
  return result;
}

}  // namespace thaw::detail
