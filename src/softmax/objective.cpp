#include "softmax/objective.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <ATen/ATen.h>

#include "compat/fusion.h"
#include "compat/host.h"
#include "core/messages.h"
#include "softmax/backend.h"

namespace thaw::detail {
namespace {

/// Calls `body` on the values of a tensor of float32 or float64.
template <class Body>
auto with_values(const at::Tensor& tensor, const Body& body) {
  const at::Tensor plain = in_plain_memory(moved(tensor, at::kCPU));
  const auto size = static_cast<size_t>(plain.numel());
  return plain.scalar_type() == at::kDouble ? body(std::span(plain.data_ptr<double>(), size))
                                            : body(std::span(plain.data_ptr<float>(), size));
}

at::Tensor checked_probabilities(std::string_view caller, const at::Tensor& targets,
                                 at::IntArrayRef rows, int64_t classes) {
  at::DimVector shape(rows.begin(), rows.end());
  shape.push_back(classes);
  if (targets.sizes() != at::IntArrayRef(shape)) {
    fail(caller, "floating-point targets are probabilities and must have shape ",
         at::IntArrayRef(shape), ", not ", targets.sizes(), ". Give labels as integers.");
  }
  return as_rows(targets);
}

at::Tensor checked_class_weights(std::string_view caller, const at::Tensor& weights,
                                 int64_t classes, const at::Tensor& inputs) {
  if (weights.dim() != 1 || weights.size(0) != classes) {
    fail(caller, "the class weights have shape ", weights.sizes(), ", but there are ", classes,
         " classes.");
  }
  at::Tensor checked = cast(weights.detach(), math_dtype(inputs)).contiguous();
  constexpr auto rule = "the class weights must be finite and not negative.";
  if (!checked.is_cpu() && !inputs.is_cpu()) {
    check_on_device(checked.isfinite() & (checked >= 0), concat(caller, ": ", rule));
    return checked;
  }
  checked = moved(checked, at::kCPU);
  const auto is_valid = [](double weight) { return std::isfinite(weight) && weight >= 0; };
  if (!with_values(checked, [&](auto values) { return std::ranges::all_of(values, is_valid); })) {
    fail(caller, rule);
  }
  return checked;
}

double total_weight(const at::Tensor& weights, const CheckedLabels& labels, int64_t ignored) {
  return with_values(weights, [&](auto values) {
    double total = 0;
    for (const int64_t label : labels.values()) total += label == ignored ? 0 : values[label];
    return total;
  });
}

/// What a plain mean divides by.
at::Tensor count_on_device(const Objective& objective, at::ScalarType dtype) {
  const at::Tensor counts = objective.targets != objective.ignore_index;
  if (!objective.class_weights.defined()) return counts.sum().to(dtype);
  return (objective.class_weights.index_select(0, objective.targets * counts) * counts).sum();
}

}  // namespace

Objective Objective::check(std::string_view caller, const at::Tensor& inputs, int64_t classes,
                           const at::Tensor& targets, const CrossEntropyOptions& options) {
  check_classes(caller, classes);
  if (!(options.label_smoothing >= 0) || options.label_smoothing > 1) {
    fail(caller, "label_smoothing is ", options.label_smoothing, ". It must be from 0 to 1.");
  }
  const at::IntArrayRef rows = row_shape(inputs);
  const bool soft = targets.defined() && targets.is_floating_point();
  const at::Device device = inputs.device();
  const CheckedLabels labels =
      soft ? CheckedLabels()
           : checked_labels(caller, targets, rows, classes, options.ignore_index, device);
  Objective objective{
      .targets =
          moved(soft ? checked_probabilities(caller, targets, rows, classes) : labels.flat, device),
      .temperature = checked_temperature(caller, options.temperature, device),
      .ignore_index = options.ignore_index,
      .ignored_rows = labels.ignored_rows,
      .smoothing = options.label_smoothing};

  auto count = static_cast<double>(objective.targets.size(0) - labels.ignored_rows);
  bool knows_count = soft || labels.flat.is_cpu();
  if (options.class_weights.defined()) {
    const at::Tensor weights =
        checked_class_weights(caller, options.class_weights, classes, inputs);
    knows_count = soft || (knows_count && weights.is_cpu());
    if (!soft && knows_count) count = total_weight(weights, labels, options.ignore_index);
    objective.class_weights = moved(weights, device);
  }
  if (!knows_count && options.reduction == Reduction::mean &&
      options.denominator.value_or(0) == 0) {
    const at::Tensor total = count_on_device(objective, math_dtype(inputs));
    if (options.denominator) check_on_device(total == 0, concat(caller, ": the denominator is 0."));
    objective.divisor = total.masked_fill(total == 0, 1);
    objective.factor = 1;
    return objective;
  }
  const double factor = reduction_factor(caller, options.reduction, options.denominator, count);
  if (options.reduction != Reduction::none) objective.factor = factor;
  return objective;
}

Objective Objective::without_tensors() const {
  return {.temperature = temperature.with_learnt({}),
          .ignore_index = ignore_index,
          .ignored_rows = ignored_rows,
          .smoothing = smoothing,
          .factor = factor};
}

Objective Objective::restored(const BackwardContext& context) const {
  Objective whole = *this;
  whole.targets = context.saved(0);
  whole.class_weights = context.saved(1);
  if (at::GradMode::is_enabled()) whole.temperature.learnt = context.saved(2);
  return whole;
}

at::Tensor Objective::counted_rows() const {
  if (ignored_rows == 0) return at::arange(targets.size(0), targets.options().dtype(at::kLong));
  return moved((fetch_to_host(targets) != ignore_index).nonzero().view(-1), targets.device());
}

at::Tensor Objective::reduce(const at::Tensor& losses) const {
  if (!factor) return losses;
  if (!use_kernels(losses)) return losses.sum() * *factor;
  const double sum = with_values(
      losses, [](auto values) { return std::accumulate(values.begin(), values.end(), 0.0); });
  return cpu_scalar(sum * *factor, losses.scalar_type());
}

at::Tensor Objective::shaped(const at::Tensor& loss, const at::Tensor& inputs) const {
  if (divisor.defined()) return loss / divisor;
  return factor || inputs.dim() == 2 ? loss : loss.view(row_shape(inputs));
}

}  // namespace thaw::detail
