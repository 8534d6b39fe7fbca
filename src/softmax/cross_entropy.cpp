#include <ATen/ATen.h>

#include <thaw/softmax/cross_entropy.h>
#include <thaw/softmax/softmax.h>

#include "compat/fusion.h"
#include "compat/host.h"
#include "compat/node.h"
#include "compat/tensor.h"
#include "core/messages.h"
#include "softmax/backend.h"
#include "softmax/checks.h"
#include "softmax/composite.h"
#include "softmax/objective.h"
#include "softmax/row_losses.h"

namespace thaw {
namespace detail {
namespace {

/// Keeps nothing but its inputs: computing the probabilities again is faster than storing them.
at::Tensor fused_cross_entropy(const at::Tensor& logits, const Objective& objective) {
  at::Tensor loss = [&] {
    const at::NoGradGuard no_grad;
    return objective.reduce(row_losses(logits, objective).losses);
  }();
  const at::Tensor& learnt = objective.temperature.learnt;
  if (!needs_gradient(logits) && !learnt.defined()) return loss;
  set_backward(loss, "thaw::CrossEntropyBackward", {logits, learnt},
               {objective.targets, objective.class_weights, learnt, logits},
               [kept = objective.without_tensors()](const at::Tensor& d_loss,
                                                    const BackwardContext& context) {
                 const RowLosses rows =
                     row_losses(context.saved(Objective::saved_tensors), kept.restored(context),
                                {.d_loss = d_loss, .temperature = context.wants(1)});
                 return std::vector{rows.d_logits, rows.d_temperature};
               });
  return loss;
}

}  // namespace
}  // namespace detail

at::Tensor cross_entropy(const at::Tensor& logits, const at::Tensor& targets,
                         const CrossEntropyOptions& options) {
  constexpr std::string_view caller = "cross_entropy";
  detail::check_floats(caller, "the logits", logits);
  const auto objective =
      detail::Objective::check(caller, logits, logits.size(-1), targets, options);
  if (!detail::can_fuse({logits, targets, options.temperature.tensor(), options.class_weights})) {
    return detail::composite_cross_entropy(logits, targets, options);
  }
  const at::Tensor rows = detail::as_rows(logits);
  // Targets that need a gradient get it from autograd, through the formula in ATen ops.
  const at::Tensor loss = detail::needs_gradient(targets)
                              ? objective.reduce(detail::row_losses(rows, objective).losses)
                              : detail::fused_cross_entropy(rows, objective);
  return objective.shaped(loss, logits);
}

at::Tensor distillation_loss(const at::Tensor& student_logits, const at::Tensor& teacher_logits,
                             const DistillationOptions& options) {
  constexpr std::string_view caller = "distillation_loss";
  detail::check_floats(caller, "the student's logits", student_logits);
  detail::check_floats(caller, "the teacher's logits", teacher_logits);
  if (student_logits.sizes() != teacher_logits.sizes()) {
    detail::fail(caller, "the student's logits have shape ", student_logits.sizes(),
                 " and the teacher's ", teacher_logits.sizes(), ".");
  }
  detail::check_classes(caller, student_logits.size(-1));
  detail::checked_temperature(caller, options.temperature, student_logits.device());
  const at::Tensor temperature = detail::temperature_tensor(options.temperature);
  const at::IntArrayRef rows = detail::row_shape(student_logits);

  // Rows of only -inf have no loss, whatever the other model or they themselves held before.
  at::Tensor student = student_logits;
  at::Tensor teacher =
      detail::to_device_as(teacher_logits.detach(), student.device(), detail::math_dtype(student));
  const at::Tensor is_empty = student.detach().amax(-1).isneginf();
  at::Tensor counts = at::ones_like(is_empty);
  if (options.mask.defined()) {
    counts = counts & detail::checked_mask(caller, options.mask, rows, student);
    student = at::where(counts.unsqueeze(-1), student, detail::minus_infinity);
  }
  teacher = at::where((counts & ~is_empty).unsqueeze(-1), teacher, detail::minus_infinity);
  if (options.denominator) {
    // The count is read only to see whether a denominator of 0 is right.
    detail::reduction_factor(caller, options.reduction, options.denominator,
                             *options.denominator == 0 ? counts.sum().item<double>() : 1);
  }

  // The divergence is the cross-entropy less the teacher's own entropy.
  const at::Tensor targets = softmax(teacher, {.temperature = temperature});
  const CrossEntropyOptions unreduced{.temperature = temperature, .reduction = Reduction::none};
  at::Tensor divergence =
      cross_entropy(student, targets, unreduced) - cross_entropy(teacher, targets, unreduced);
  divergence = divergence - divergence.detach().clamp_max(0);  // Rounding can take it below zero.
  return detail::reduce_losses(divergence, counts, options.reduction, options.denominator) *
         temperature.square().to(temperature.is_cpu() ? at::kCPU : divergence.device(),
                                 divergence.scalar_type());
}

}  // namespace thaw
