#include <ATen/ATen.h>
#include <torch/csrc/autograd/autograd.h>

#include <thaw/ops/linear.h>
#include <thaw/softmax/cross_entropy.h>

#include "compat/fusion.h"
#include "compat/host.h"
#include "compat/node.h"
#include "core/adapter.h"
#include "core/messages.h"
#include "softmax/backend.h"
#include "softmax/chunked_loss.h"
#include "softmax/composite.h"
#include "softmax/row_divergences.h"

namespace thaw {
namespace detail {
namespace {

constexpr std::string_view distilling = "linear_distillation_loss";

/// The operands, checked and flattened to rows.
struct Distillation {
  LinearLayer student, teacher;
  at::Tensor counted;  ///< the indices of the rows that count
  CheckedTemperature temperature;
  std::optional<double> factor;  ///< what the sum is multiplied by, unless it is unreduced
};

void check_model(std::string_view whose, const LinearLogits& model) try {
  check_linear(distilling, model.x, model.weight, model.bias);
} catch (const Error& error) {
  fail(distilling, "in the ", whose, ", ", error.cause());
}

void check_models(const LinearLogits& student, const LinearLogits& teacher) {
  check_model("student", student);
  check_model("teacher", teacher);
  if (row_shape(student.x) != row_shape(teacher.x)) {
    fail(distilling, "the student's input has shape ", student.x.sizes(), " and the teacher's ",
         teacher.x.sizes(), ". Only their last dimensions may differ.");
  }
  if (student.weight.size(0) != teacher.weight.size(0)) {
    fail(distilling, "the student has ", student.weight.size(0), " classes and the teacher ",
         teacher.weight.size(0), ". If one head is only padded, narrow its weight and bias.");
  }
  check_classes(distilling, student.weight.size(0));
}

/// `d_loss` is that of the reduced loss, and is needed only if a gradient is wanted.
ChunkedLoss chunked_distillation(const Distillation& problem, const at::Tensor& d_loss,
                                 PerOperand<bool> wanted) {
  const LinearLayer& teacher = problem.teacher;
  at::Tensor buffer;
  const auto losses_of = [&](const at::Tensor& logits, const at::Tensor& rows) {
    if (!buffer.defined()) {
      buffer = empty_for_writing(logits.sizes(), teacher.x.options().dtype(math_dtype(teacher.x)));
    }
    const at::Tensor targets = buffer.narrow(0, 0, rows.numel());
    const at::Tensor x = teacher.x.index_select(0, moved(rows, teacher.x.device()));
    write_logits(targets, x.to(teacher.dtype), teacher);
    at::Tensor d_losses;
    if (wanted.any()) {
      d_losses = problem.factor ? (d_loss * *problem.factor).expand(rows.numel())
                                : d_loss.index_select(0, rows);
    }
    return row_divergences(logits, targets.to(logits.options()), problem.temperature, d_losses,
                           wanted.temperature);
  };
  return chunked_loss(problem.student, problem.counted, wanted, losses_of);
}

/// For higher derivatives, whose graph holds on to all the logits in any case.
std::vector<at::Tensor> differentiate_plainly(const Distillation& problem,
                                              const at::Tensor& d_loss) {
  const NoAutocastScope no_autocast;
  // Through views, each gradient is that of this use alone, whatever the operands are made of.
  const auto alone = [](const at::Tensor& tensor) {
    return tensor.defined() ? tensor.alias() : tensor;
  };
  const LinearLayer& student = problem.student;
  std::vector operands{alone(student.x), alone(student.weight), alone(problem.temperature.learnt),
                       alone(student.bias)};
  const auto logits_of = [&](const LinearLayer& layer) {
    const at::Tensor x = layer.x.index_select(0, moved(problem.counted, layer.x.device()));
    return at::linear(x.to(layer.dtype), layer.weight.to(layer.dtype),
                      cast(layer.bias, layer.dtype));
  };
  const at::Tensor losses = distillation_loss(
      logits_of({operands[0], operands[1], operands[3], math_dtype(student.x)}),
      logits_of(problem.teacher),
      {.temperature = operands[2].defined() ? operands[2] : problem.temperature.tensor(),
       .reduction = Reduction::none});
  const at::Tensor d_losses = problem.factor ? (d_loss * *problem.factor).expand_as(losses)
                                             : d_loss.index_select(0, problem.counted);
  for (at::Tensor& operand : operands) {
    operand = needs_gradient(operand)
                  ? torch::autograd::grad({losses}, {operand}, {d_losses}, /*retain_graph=*/true,
                                          /*create_graph=*/true)[0]
                  : at::Tensor();
  }
  return operands;
}

void record_distillation(const at::Tensor& loss, const Distillation& problem,
                         std::optional<PerOperand<at::Tensor>> early) {
  const auto& [student, teacher, counted, temperature, factor] = problem;
  auto backward = [dtypes = std::pair(student.dtype, teacher.dtype),
                   kept = temperature.with_learnt({}), factor = factor, early = std::move(early)](
                      const at::Tensor& d_loss, const BackwardContext& context) mutable {
    const bool is_differentiated = at::GradMode::is_enabled();
    const Distillation saved{{context.saved(0), context.saved(1), context.saved(2), dtypes.first},
                             {context.saved(3), context.saved(4), context.saved(5), dtypes.second},
                             context.saved(6),
                             kept.with_learnt(is_differentiated ? context.saved(7) : at::Tensor()),
                             factor};
    if (is_differentiated) return differentiate_plainly(saved, d_loss);
    const PerOperand<bool> wanted{context.wants(0), context.wants(1), context.wants(2),
                                  context.wants(3)};
    const auto found = early ? scale_early_gradients(early, d_loss)
                             : chunked_distillation(saved, d_loss, wanted).gradients;
    return std::vector{found.x, found.weight, found.temperature, found.bias};
  };
  set_backward(loss, "thaw::LinearDistillationBackward",
               {student.x, student.weight, temperature.learnt, student.bias},
               {student.x, student.weight, student.bias, teacher.x, teacher.weight, teacher.bias,
                counted, temperature.learnt},
               std::move(backward));
}

at::Tensor fused_distillation(const Distillation& problem) {
  const LinearLayer& student = problem.student;
  const PerOperand<bool> needed = student.needed_gradients(problem.temperature);
  const bool is_early = needed.any() && problem.factor && student.allows_early_gradients();
  ChunkedLoss result;
  at::Tensor loss;
  {
    const at::NoGradGuard no_grad;
    result = chunked_distillation(problem, student.x.new_ones({}, math_dtype(student.x)),
                                  is_early ? needed : PerOperand<bool>());
    loss = problem.factor ? result.losses.sum() * *problem.factor : result.losses;
  }
  if (needed.any()) {
    record_distillation(loss, problem,
                        is_early ? std::optional(std::move(result.gradients)) : std::nullopt);
  }
  return loss;
}

/// With all the logits. `mask` may be undefined.
at::Tensor plain_distillation(const LinearLogits& student, const LinearLogits& teacher,
                              const at::Tensor& mask, const DistillationOptions& options) {
  const ops::ExactRowsScope rows(false);  // As in the fused form.
  // A row that does not count has a gradient of zero, but zero times NaN is NaN.
  const at::Tensor x = mask.defined() ? at::where(mask.unsqueeze(-1), student.x, 0) : student.x;
  const at::Tensor targets = [&] {
    const at::NoGradGuard no_grad;
    return ops::linear(teacher.x, teacher.weight, teacher.bias);
  }();
  return distillation_loss(ops::linear(x, student.weight, student.bias), targets, options);
}

/// For a mask that only the device knows, so that no row can be left out.
at::Tensor distillation_of_all_rows(LinearLogits student, LinearLogits teacher,
                                    const at::Tensor& mask, const DistillationOptions& options) {
  // A denominator of 0 is right only where no row counts, which would have to be waited for.
  reduction_factor(distilling, options.reduction, options.denominator, 0);
  for (at::Tensor* x : {&student.x, &teacher.x}) {
    *x = at::where(moved(mask, x->device()).unsqueeze(-1), *x, 0);
  }
  const at::Tensor losses = linear_distillation_loss(
      student, teacher, {.temperature = options.temperature, .reduction = Reduction::none});
  const at::Tensor counts = moved(mask, losses.device()).expand_as(losses);
  return reduce_losses(at::where(counts, losses, 0), counts, options.reduction,
                       options.denominator);
}

}  // namespace
}  // namespace detail

at::Tensor linear_distillation_loss(const LinearLogits& student, const LinearLogits& teacher,
                                    const DistillationOptions& options) {
  using namespace detail;
  check_models(student, teacher);
  const CheckedTemperature temperature =
      checked_temperature(distilling, options.temperature, student.x.device());
  const at::IntArrayRef shape = row_shape(student.x);
  const at::Tensor mask = options.mask.defined()
                              ? checked_mask(distilling, options.mask, shape, options.mask)
                              : options.mask;
  if (is_adapted(student.weight) || is_adapted(teacher.weight) ||
      !can_fuse({student.x, student.weight, student.bias, teacher.x, teacher.weight, teacher.bias,
                 options.temperature.tensor(), mask})) {
    return plain_distillation(student, teacher,
                              mask.defined() ? moved(mask, student.x.device()) : mask, options);
  }

  if (mask.defined() && !known_on_host(mask).defined()) {
    return distillation_of_all_rows(student, teacher, mask, options);
  }
  const at::Tensor counted = mask.defined()
                                 ? known_on_host(mask).expand(shape).reshape(-1).nonzero().view(-1)
                                 : at::arange(c10::multiply_integers(shape), at::kLong);
  const double factor = reduction_factor(distilling, options.reduction, options.denominator,
                                         static_cast<double>(counted.numel()));
  const bool is_reduced = options.reduction != Reduction::none;
  const at::Tensor loss = fused_distillation(
      {LinearLayer::of(student.x, student.weight, student.bias),
       LinearLayer::of(teacher.x.detach(), teacher.weight.detach(),
                       teacher.bias.defined() ? teacher.bias.detach() : teacher.bias),
       moved(counted, student.x.device()), temperature,
       is_reduced ? std::optional(factor) : std::nullopt});
  return is_reduced ? loss : loss.view(shape);
}

}  // namespace thaw
