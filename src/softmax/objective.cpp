#include "softmax/objective.h"

#include <ATen/ATen.h>

#include "core/messages.h"
#include "softmax/backend.h"
#include "softmax/checks.h"

namespace thaw::detail {
namespace {

at::Tensor checked_targets(std::string_view caller, const at::Tensor& targets, at::IntArrayRef rows,
                           int64_t classes, int64_t ignored) {
  if (!targets.defined() || !targets.is_floating_point()) {
    return checked_labels(caller, targets, rows, classes, ignored);
  }
  at::DimVector shape(rows.begin(), rows.end());
  shape.push_back(classes);
  if (targets.sizes() != at::IntArrayRef(shape)) {
    fail(caller, "floating-point targets are probabilities and must have shape ",
         at::IntArrayRef(shape), ", not ", targets.sizes(), ". Give labels as integers.");
  }
  return as_rows(targets);
}

at::Tensor checked_class_weights(std::string_view caller, const at::Tensor& weights,
                                 int64_t classes) {
  if (weights.dim() != 1 || weights.size(0) != classes) {
    fail(caller, "the class weights have shape ", weights.sizes(), ", but there are ", classes,
         " classes.");
  }
  if (!(weights.isfinite() & (weights >= 0)).all().item<bool>()) {
    fail(caller, "the class weights must be finite and not negative.");
  }
  return weights.detach();
}

double mean_denominator(const Objective& objective) {
  if (objective.soft()) return static_cast<double>(objective.targets.size(0));
  const at::Tensor counts = objective.targets != objective.ignore_index;
  if (!objective.class_weights.defined()) return counts.sum().item<double>();
  const at::Tensor labels = objective.targets.masked_select(counts);
  return objective.class_weights.index_select(0, labels).sum().item<double>();
}

}  // namespace

Objective Objective::check(std::string_view caller, const at::Tensor& inputs, int64_t classes,
                           const at::Tensor& targets, const CrossEntropyOptions& options) {
  check_classes(caller, classes);
  if (!(options.label_smoothing >= 0) || options.label_smoothing > 1) {
    fail(caller, "label_smoothing is ", options.label_smoothing, ". It must be from 0 to 1.");
  }
  Objective objective{
      .targets = checked_targets(caller, targets, row_shape(inputs), classes, options.ignore_index)
                     .to(inputs.device()),
      .temperature = checked_temperature(caller, options.temperature),
      .ignore_index = options.ignore_index,
      .smoothing = options.label_smoothing};
  if (options.class_weights.defined()) {
    objective.class_weights = checked_class_weights(caller, options.class_weights, classes)
                                  .to(inputs.device(), math_dtype(inputs))
                                  .contiguous();
  }
  const double count = options.reduction == Reduction::mean ? mean_denominator(objective) : 0;
  const double factor = reduction_factor(caller, options.reduction, options.denominator, count);
  if (options.reduction != Reduction::none) objective.factor = factor;
  return objective;
}

void Objective::save(torch::autograd::AutogradContext* context,
                     std::vector<at::Tensor> others) const {
  others.insert(others.begin(), {targets, class_weights, temperature});
  context->save_for_backward(others);
  context->saved_data["ignore_index"] = ignore_index;
  context->saved_data["smoothing"] = smoothing;
  context->saved_data["factor"] = factor;
}

std::pair<Objective, std::vector<at::Tensor>> Objective::restore(
    torch::autograd::AutogradContext* context) {
  const auto saved = context->get_saved_variables();
  Objective objective{.targets = saved[0],
                      .class_weights = saved[1],
                      .temperature = saved[2],
                      .ignore_index = context->saved_data["ignore_index"].toInt(),
                      .smoothing = context->saved_data["smoothing"].toDouble(),
                      .factor = context->saved_data["factor"].toOptional<double>()};
  return {std::move(objective), std::vector<at::Tensor>(saved.begin() + 3, saved.end())};
}

at::Tensor Objective::reduce(const at::Tensor& losses, const at::Tensor& inputs) const {
  if (factor) return losses.sum() * *factor;
  return losses.view(row_shape(inputs));
}

}  // namespace thaw::detail
