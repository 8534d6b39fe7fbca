#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include <ATen/ATen.h>
#include <ATen/Dispatch.h>
#include <torch/csrc/autograd/custom_function.h>

#include <thaw/ops/linear.h>

#include "compat/autocast.h"
#include "compat/fusion.h"
#include "core/adapter.h"
#include "ops/backend.h"
#include "ops/products.h"

namespace thaw::detail {
namespace {

thread_local bool wants_exact_rows = false;

// In blocks, which the compiler can vectorise.
template <class Number>
bool has_other_than_zero(const Number* values, int64_t count) {
  constexpr int64_t block = 64;
  for (int64_t first = 0; first < count; first += block) {
    int found = 0;
    for (int64_t i = first; i < std::min(first + block, count); ++i) found |= values[i] != 0;
    if (found != 0) return true;
  }
  return false;
}

// The rows of `dy` that are not all zeros, or nothing if they are more than `share` of all.
std::optional<at::Tensor> few_live_rows(const at::Tensor& dy, double share) {
  if (!dy.is_contiguous()) return std::nullopt;
  const int64_t rows = dy.size(0), width = dy.size(1);
  std::vector<int64_t> live;
  const auto few = [&] {
    return static_cast<double>(live.size()) <= share * static_cast<double>(rows);
  };
  AT_DISPATCH_FLOATING_TYPES_AND2(at::kBFloat16, at::kHalf, dy.scalar_type(), "linear", [&] {
    const auto* values = dy.data_ptr<scalar_t>();
    for (int64_t row = 0; row < rows && few(); ++row, values += width) {
      if (has_other_than_zero(values, width)) live.push_back(row);
    }
  });
  return few() ? std::optional(at::tensor(live)) : std::nullopt;
}

struct LinearFunction : torch::autograd::Function<LinearFunction> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& x,
                            const at::Tensor& weight, const std::optional<at::Tensor>& bias,
                            at::IntArrayRef shape, double live_share) {
    context->save_for_backward(
        {weight.requires_grad() ? x : at::Tensor(), x.requires_grad() ? weight : at::Tensor()});
    context->saved_data["has_bias"] = bias.has_value();
    context->saved_data["live_share"] = live_share;
    context->saved_data["is_transposed"] = !weight.is_contiguous() && weight.t().is_contiguous();
    const Route route = wants_exact_rows ? Route::exact_rows : Route::fastest;
    // Resized rather than viewed: a change in place of a view costs backward two copies.
    return linear_output(x, weight, bias.value_or(at::Tensor()), route).resize_(shape);
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 const torch::autograd::variable_list& gradients) {
    const auto saved = context->get_saved_variables();
    const at::Tensor &x = saved[0], &weight = saved[1];
    const bool differentiable = at::GradMode::is_enabled() || !can_fuse({gradients[0]});
    const at::Tensor all = gradients[0].reshape({-1, gradients[0].size(-1)});
    auto live = differentiable ? std::nullopt
                               : few_live_rows(all, context->saved_data["live_share"].toDouble());
    if (live && !(is_all_finite(x) && is_all_finite(weight)))
      live.reset();  // Zero times NaN is NaN.
    const auto live_part = [&](const at::Tensor& rows) {
      return live ? rows.index_select(0, *live) : rows;
    };
    const at::Tensor dy = live_part(all);

    torch::autograd::variable_list result(5);
    if (context->needs_input_grad(0)) {
      const at::Tensor dx = differentiable ? dy.mm(weight) : linear_input_gradient(dy, weight);
      result[0] = live ? spread_rows(dx, *live, all.size(0)) : dx;
    }
    if (context->needs_input_grad(1)) {
      const auto product = [&](const at::Tensor& left, const at::Tensor& right) {
        return differentiable ? left.t().mm(right) : linear_weight_gradient(left, right);
      };
      result[1] = context->saved_data["is_transposed"].toBool() ? product(live_part(x), dy).t()
                                                                : product(dy, live_part(x));
    }
    if (context->saved_data["has_bias"].toBool() && context->needs_input_grad(2)) {
      result[2] = dy.sum(0);
    }
    return result;
  }
};

at::Tensor autocast_operand(const at::Tensor& tensor) {
  const auto dtype = autocast_dtype(at::kCPU);
  const bool casts = dtype && tensor.defined() && tensor.is_floating_point() &&
                     tensor.scalar_type() != at::kDouble;
  return casts ? tensor.to(*dtype) : tensor;
}

}  // namespace

at::Tensor linear_skipping_rows(const at::Tensor& x, const at::Tensor& weight,
                                const at::Tensor& bias, double live_share) {
  if (!x.is_cpu() || x.numel() == 0 || weight.numel() == 0 || !can_fuse({x, weight, bias})) {
    return ops::plain::linear(x, weight, bias);
  }
  const at::Tensor input = autocast_operand(x);
  const at::Tensor matrix = autocast_operand(weight);
  const at::Tensor offset = autocast_operand(bias);

  // The plain form also takes operands that do not fit together, and says what is wrong with them.
  const auto is_like_input = [&](const at::Tensor& other, int64_t dims) {
    return other.is_cpu() && other.dtype() == input.dtype() && other.dim() == dims;
  };
  if (!input.is_floating_point() || input.dim() == 0 || !is_like_input(matrix, 2) ||
      input.size(-1) != matrix.size(1) ||
      (offset.defined() && (!is_like_input(offset, 1) || offset.size(0) != matrix.size(0)))) {
    return ops::plain::linear(input, matrix, offset);
  }
  at::DimVector shape(input.sizes());
  shape.back() = matrix.size(0);
  return LinearFunction::apply(input.dim() == 2 ? input : input.reshape({-1, input.size(-1)}),
                               matrix, offset.defined() ? std::optional(offset) : std::nullopt,
                               at::IntArrayRef(shape), live_share);
}

}  // namespace thaw::detail

namespace thaw::ops {

ExactRowsScope::ExactRowsScope(bool enabled)
    : previous_(std::exchange(detail::wants_exact_rows, enabled)) {}
ExactRowsScope::~ExactRowsScope() { detail::wants_exact_rows = previous_; }
bool ExactRowsScope::is_active() { return detail::wants_exact_rows; }

at::Tensor plain::linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) {
  return at::linear(x, weight, bias);
}

at::Tensor linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) {
  if (auto* adapted = detail::AdaptedWeight::of(weight)) {
    return adapted->linear(x, weight, bias, [](auto&... operands) { return linear(operands...); });
  }
  return detail::linear_skipping_rows(x, weight, bias, /*live_share=*/0.5);
}

}  // namespace thaw::ops
