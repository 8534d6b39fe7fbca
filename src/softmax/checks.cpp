#include "softmax/checks.h"

#include <algorithm>
#include <cmath>

#include <ATen/ATen.h>
#include <ATen/ExpandUtils.h>

#include "compat/autocast.h"
#include "compat/fusion.h"
#include "compat/host.h"
#include "compat/tensor.h"
#include "core/messages.h"
#include "softmax/backend.h"

namespace thaw::detail {

void check_temperature(std::string_view caller, double temperature) {
  if (std::isfinite(temperature) && temperature > 0) return;
  fail(caller, "the softmax temperature is ", temperature,
       ". It must be finite and greater than zero.");
}

at::Tensor CheckedTemperature::tensor() const {
  if (on_device.defined()) return needs_gradient(learnt) ? learnt.to(on_device.dtype()) : on_device;
  return needs_gradient(learnt) ? learnt.to(at::kCPU, at::kDouble) : cpu_scalar(value, at::kDouble);
}

CheckedTemperature checked_temperature(std::string_view caller, const Temperature& temperature,
                                       at::Device where) {
  const at::Tensor& tensor = temperature.tensor();
  if (tensor.defined() && (tensor.numel() != 1 || !tensor.is_floating_point())) {
    fail(caller, "the softmax temperature must be one floating-point number above zero, but it is ",
         tensor.scalar_type(), " of shape ", tensor.sizes(), ".");
  }
  CheckedTemperature checked;
  if (!where.is_cpu() && tensor.defined() && tensor.device() == where) {
    checked = {.value = NAN,
               .on_device = tensor.detach().reshape({}).to(math_dtype(tensor), false, true)};
    check_on_device(checked.on_device.isfinite() & (checked.on_device > 0),
                    concat(caller, ": the temperature must be finite and greater than zero."));
  } else {
    checked.value = temperature.value();
    check_temperature(caller, checked.value);
  }
  if (needs_gradient(tensor)) checked.learnt = tensor.dim() == 0 ? tensor : tensor.reshape({});
  return checked;
}

void check_floats(std::string_view caller, std::string_view name, const at::Tensor& tensor) {
  if (!tensor.defined()) fail(caller, name, " must not be undefined.");
  const at::ScalarType dtype = tensor.scalar_type();
  if (dtype != at::kFloat && dtype != at::kDouble && dtype != at::kBFloat16 && dtype != at::kHalf) {
    fail(caller, name, " must be float32, float64, bfloat16 or float16, not ", dtype, ".");
  }
  if (tensor.layout() != at::kStrided || tensor.is_nested()) fail(caller, name, " must be dense.");
  if (tensor.dim() == 0) fail(caller, name, " must have at least one dimension.");
}

void check_classes(std::string_view caller, int64_t classes) {
  if (classes < 1) fail(caller, "there must be at least one class.");
  if (classes > 1) return;
  fail(caller, "there is one column of classes, whose softmax is always 1. Two classes need a ",
       "column each: put zeros beside a single logit, or 1 - p beside a probability.");
}

void check_linear(std::string_view caller, const at::Tensor& x, const at::Tensor& weight,
                  const at::Tensor& bias) {
  const auto check_operand = [&](std::string_view name, const at::Tensor& operand) {
    check_floats(caller, name, operand);
    if (operand.device() != x.device()) {
      fail(caller, "the input is on ", x.device(), " and ", name, " on ", operand.device(), ".");
    }
    if (operand.scalar_type() == x.scalar_type()) return;
    if (!autocast_dtype(x.device().type()) || x.scalar_type() == at::kDouble ||
        operand.scalar_type() == at::kDouble) {
      fail(caller, "the input is ", x.scalar_type(), " and ", name, " is ", operand.scalar_type(),
           ". Cast one of them.");
    }
  };
  check_floats(caller, "the input", x);
  check_operand("the weight", weight);
  if (weight.dim() != 2 || weight.size(1) != x.size(-1)) {
    fail(caller, "an input of shape ", x.sizes(), " does not fit a weight of shape ",
         weight.sizes(), ". They must be [..., in] and [classes, in].");
  }
  if (!bias.defined()) return;
  check_operand("the bias", bias);
  if (bias.dim() != 1 || bias.size(0) != weight.size(0)) {
    fail(caller, "the bias has shape ", bias.sizes(), ", but there are ", weight.size(0),
         " classes.");
  }
}

at::Tensor checked_mask(std::string_view caller, const at::Tensor& mask, at::IntArrayRef shape,
                        const at::Tensor& like) {
  if (!at::isIntegralType(mask.scalar_type(), /*includeBool=*/true)) {
    fail(caller, "the mask must be bool or integer, with 0 for what is left out, not ",
         mask.scalar_type(), ".");
  }
  if (!at::is_expandable_to(mask.sizes(), shape)) {
    fail(caller, "a mask of shape ", mask.sizes(), " does not broadcast to ", shape, ".");
  }
  return to_device_as(mask, like.device(), at::kBool);
}

CheckedLabels checked_labels(std::string_view caller, const at::Tensor& labels,
                             at::IntArrayRef rows, int64_t classes, int64_t ignored,
                             at::Device where) {
  if (!labels.defined() || !at::isIntegralType(labels.scalar_type(), /*includeBool=*/true)) {
    fail(caller, "the labels must be a tensor of integers.");
  }
  if (labels.sizes() != rows) {
    fail(caller, "the labels have shape ", labels.sizes(), " and must have shape ", rows,
         ": one for each row, with the classes as the last dimension.");
  }
  const bool stays = !where.is_cpu() && !known_on_host(labels).defined();
  CheckedLabels checked{in_plain_memory(cast(stays ? labels : fetch_to_host(labels), at::kLong))};
  if (labels.dim() != 1) checked.flat = checked.flat.view(-1);
  if (stays) {
    const at::Tensor& all = checked.flat;
    check_on_device((all == ignored) | ((all >= 0) & (all < classes)),
                    concat(caller, ": a label is not from 0 to ", classes - 1, "."));
    return checked;
  }
  const auto is_bad = [=](int64_t label) {
    return label != ignored && (label < 0 || label >= classes);
  };
  const auto values = checked.values();
  if (const auto bad = std::ranges::find_if(values, is_bad); bad != values.end()) {
    fail(caller, "row ", bad - values.begin(), " has label ", *bad, ". A label must be from 0 to ",
         classes - 1, ", or ", ignored, " to be ignored.");
  }
  checked.ignored_rows = std::ranges::count(values, ignored);
  return checked;
}

double reduction_factor(std::string_view caller, Reduction reduction,
                        std::optional<double> denominator, double count) {
  if (reduction != Reduction::mean) {
    if (denominator) fail(caller, "a denominator goes only with the mean reduction.");
    return 1;
  }
  const double total = denominator.value_or(count);
  if (total == 0 && count == 0) return 0;
  if (!std::isfinite(total) || total <= 0) {
    fail(caller, "the denominator is ", total, ". It must be finite and greater than zero.");
  }
  return 1 / total;
}

}  // namespace thaw::detail
