#include "softmax/matmul.h"

#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include <ATen/ATen.h>
#include <ATen/Dispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/autograd/custom_function.h>

#include "core/autocast_state.h"
#include "core/fusion.h"
#include "core/parallel.h"
#include "kernels/linear.h"

namespace thaw::detail {
namespace {

struct Processor {
  bool x86 = false;
  bool intel = false;
  bool multiplies_bfloat16 = false;
};

Processor this_processor() {
#ifdef __x86_64__
  return {.x86 = true,
          .intel = __builtin_cpu_is("intel") != 0,
          .multiplies_bfloat16 = __builtin_cpu_supports("avx512bf16") != 0};
#else
  return {};
#endif
}

// It is not a public operator, so another libtorch may lack it or give it other arguments.
const std::optional<c10::OperatorHandle>& onednn_operator() {
  static const auto handle = [] {
    const auto found = c10::Dispatcher::singleton().findSchema({"mkldnn::_linear_pointwise", ""});
    const bool is_known = found && c10::toString(found->schema()) == onednn_schema;
    return is_known ? found : std::nullopt;
  }();
  return handle;
}

// How one product is computed.
struct ProductPlan {
  at::ScalarType dtype;
  bool onednn = false;
};

ProductPlan plan_product(const at::Tensor& operand, int64_t other_size, Route route) {
  // Below this many multiplications, finding oneDNN's primitive costs more than it saves.
  constexpr int64_t small_product = int64_t{1} << 20;

  const Processor processor = this_processor();
  ProductPlan plan{operand.scalar_type()};
  const int64_t multiplications = operand.numel() * other_size;
  if (!operand.is_cpu() || !processor.x86 || multiplications == 0) return plan;

  // Emulated half precision is several times slower than float32, in which it sums anyway.
  // Intel's tiles sum bfloat16 in an order that depends on the number of rows.
  const bool keeps_bfloat16 =
      processor.multiplies_bfloat16 && (!processor.intel || route != Route::exact_rows);
  if (plan.dtype == at::kHalf || (plan.dtype == at::kBFloat16 && !keeps_bfloat16)) {
    plan.dtype = at::kFloat;
  }
  const bool possible = (plan.dtype == at::kFloat || plan.dtype == at::kBFloat16) &&
                        onednn_operator() && at::globalContext().userEnabledMkldnn();
  // MKL equals oneDNN on Intel's processors and runs at half its speed on others. For bfloat16
  // ATen would call oneDNN itself, but without rounding the rows.
  const bool wins =
      (!processor.intel || plan.dtype == at::kBFloat16) && multiplications >= small_product;
  plan.onednn = possible && (wins || route == Route::exact_rows);
  return plan;
}

// Keeps autograd and autocast out of a product.
class PlainArithmetic {
  at::NoGradGuard no_grad_;
  c10::impl::ExcludeDispatchKeyGuard no_autocast_{c10::autocast_dispatch_keyset};
};

at::Tensor cast_if_defined(const at::Tensor& tensor, at::ScalarType dtype) {
  return tensor.defined() ? tensor.to(dtype) : tensor;
}

// oneDNN keeps a compiled primitive for each shape that it has seen. Appending rows of zeros up to
// a multiple of 32 keeps those few. There are at least 64, since on some processors it sums a
// product of only 32 rows in another order.
at::Tensor with_rounded_rows(const at::Tensor& matrix, at::ScalarType dtype) {
  const int64_t rows = matrix.size(0);
  const int64_t missing = rows < 64 ? 64 - rows : -rows & 31;
  if (missing == 0) return matrix.to(dtype).contiguous();
  at::Tensor rounded = at::empty({rows + missing, matrix.size(1)}, matrix.options().dtype(dtype));
  rounded.narrow(0, 0, rows).copy_(matrix);
  rounded.narrow(0, rows, missing).zero_();
  return rounded;
}

// left · rightᵀ + bias, cut to its first `rows` rows.
at::Tensor onednn_product(const at::Tensor& left, const at::Tensor& right, const at::Tensor& bias,
                          int64_t rows) {
  // oneDNN has fast code for a row-major or column-major matrix only.
  const bool dense = right.is_contiguous() || right.t().is_contiguous();
  torch::jit::Stack stack{left.detach(),
                          (dense ? right : right.contiguous()).detach(),
                          bias.defined() ? c10::IValue(bias.contiguous().detach()) : c10::IValue(),
                          "none",
                          c10::List<std::optional<at::Scalar>>(),
                          ""};
  onednn_operator()->callBoxed(stack);
  // Shrunk rather than narrowed: autograd forbids writing to a view that a Function returns.
  at::Tensor product = std::move(stack.front()).toTensor();
  return product.resize_({rows, right.size(0)});
}

// Older versions of oneDNN choose the order of a sum by the number of rows, as that of libtorch 2.8
// does without AVX-512.
bool onednn_sums_every_row_alike() {
  static const bool alike = [] {
    const auto x = at::arange(608 * 32, at::kFloat).sin_().view({608, 32});
    const auto product = [&](int64_t rows) {
      return onednn_product(x.narrow(0, 0, rows), x.narrow(0, 0, 37), {}, rows);
    };
    const auto all = product(608);
    return std::ranges::all_of(std::array<int64_t, 3>{64, 160, 320}, [&](int64_t rows) {
      return product(rows).equal(all.narrow(0, 0, rows));
    });
  }();
  return alike;
}

// x · weightᵀ + bias in float32, by thaw's own kernel.
at::Tensor fixed_order_output(const at::Tensor& x, const at::Tensor& weight,
                              const at::Tensor& bias) {
  const auto left = x.to(at::kFloat).contiguous(), right = weight.to(at::kFloat).contiguous();
  const auto y = at::empty({x.size(0), weight.size(0)}, left.options());
  const kernels::LinearOperands operands{x.size(0),
                                         x.size(1),
                                         weight.size(0),
                                         left.data_ptr<float>(),
                                         right.data_ptr<float>(),
                                         y.data_ptr<float>()};
  parallel_for(operands.out, /*grain=*/32,
               [&](int64_t begin, int64_t end) { kernels::linear_columns(operands, begin, end); });
  return bias.defined() ? y.add_(bias) : y;
}

bool needs_fixed_order(const at::Tensor& x, ProductPlan plan, Route route) {
  return route == Route::exact_rows && x.is_cpu() && x.numel() > 0 && plan.dtype != at::kDouble &&
         !(plan.onednn && onednn_sums_every_row_alike());
}

// dyᵀ · x in the dtype of the plan.
at::Tensor planned_weight_gradient(const at::Tensor& dy, const at::Tensor& x, ProductPlan plan) {
  if (!plan.onednn) return at::mm(dy.to(plan.dtype).t(), x.to(plan.dtype));
  return onednn_product(with_rounded_rows(dy, plan.dtype).t(), with_rounded_rows(x, plan.dtype).t(),
                        {}, dy.size(1));
}

// The rows of `dy` that are not all zeros, or nothing if more than half are such.
std::optional<at::Tensor> few_live_rows(const at::Tensor& dy) {
  if (!dy.is_contiguous()) return std::nullopt;
  const int64_t rows = dy.size(0), width = dy.size(1);
  std::vector<int64_t> live;
  const auto few = [&] { return 2 * std::ssize(live) <= rows; };
  AT_DISPATCH_FLOATING_TYPES_AND2(at::kBFloat16, at::kHalf, dy.scalar_type(), "linear", [&] {
    const auto* values = dy.data_ptr<scalar_t>();
    for (int64_t row = 0; row < rows && few(); ++row, values += width) {
      if (std::any_of(values, values + width, [](scalar_t v) { return v != 0; }))
        live.push_back(row);
    }
  });
  return few() ? std::optional(at::tensor(live)) : std::nullopt;
}

struct LinearFunction : torch::autograd::Function<LinearFunction> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& x,
                            const at::Tensor& weight, const std::optional<at::Tensor>& bias,
                            Route route) {
    context->save_for_backward(
        {weight.requires_grad() ? x : at::Tensor(), x.requires_grad() ? weight : at::Tensor()});
    context->saved_data["has_bias"] = bias.has_value();
    return linear_output(x, weight, bias.value_or(at::Tensor()), route);
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 const torch::autograd::variable_list& gradients) {
    const auto saved = context->get_saved_variables();
    const at::Tensor &x = saved[0], &weight = saved[1];
    const bool differentiable = at::GradMode::is_enabled() || !can_fuse({gradients[0]});
    const auto live = differentiable ? std::nullopt : few_live_rows(gradients[0]);
    const auto live_part = [&](const at::Tensor& all) {
      return live ? all.index_select(0, *live) : all;
    };
    const at::Tensor dy = live_part(gradients[0]);

    torch::autograd::variable_list result(4);
    if (context->needs_input_grad(0)) {
      const at::Tensor dx = differentiable ? dy.mm(weight) : linear_input_gradient(dy, weight);
      result[0] =
          live ? dx.new_zeros({gradients[0].size(0), dx.size(1)}).index_copy_(0, *live, dx) : dx;
    }
    if (context->needs_input_grad(1)) {
      result[1] = differentiable ? dy.t().mm(x) : linear_weight_gradient(dy, live_part(x));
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

at::Tensor linear_output(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                         Route route) {
  const PlainArithmetic plain;
  const auto [dtype, onednn] = plan_product(x, weight.size(0), route);
  if (needs_fixed_order(x, {dtype, onednn}, route)) {
    return fixed_order_output(x, weight, bias).to(x.scalar_type());
  }
  const at::Tensor y =
      onednn ? onednn_product(with_rounded_rows(x, dtype), weight.to(dtype),
                              cast_if_defined(bias, dtype), x.size(0))
             : at::linear(x.to(dtype), weight.to(dtype), cast_if_defined(bias, dtype));
  return y.to(x.scalar_type());
}

void write_linear_output(const at::Tensor& y, const at::Tensor& x, const at::Tensor& weight,
                         const at::Tensor& bias, Route route) {
  const PlainArithmetic plain;
  at::Tensor out = y;
  if (route == Route::exact_rows || plan_product(x, weight.size(0), route).onednn ||
      y.dtype() != x.dtype() || y.element_size() == 2) {
    out.copy_(linear_output(x, weight, bias, route));
  } else if (bias.defined()) {
    at::addmm_out(out, bias, x, weight.t());
  } else {
    at::mm_out(out, x, weight.t());
  }
}

at::Tensor linear_input_gradient(const at::Tensor& dy, const at::Tensor& weight, Route route) {
  return linear_output(dy, weight.detach().t(), {}, route);
}

at::Tensor linear_weight_gradient(const at::Tensor& dy, const at::Tensor& x, Route route) {
  const PlainArithmetic plain;
  return planned_weight_gradient(dy, x, plan_product(dy, x.size(1), route)).to(dy.scalar_type());
}

void add_linear_weight_gradient(const at::Tensor& sum, const at::Tensor& dy, const at::Tensor& x,
                                Route route) {
  const PlainArithmetic plain;
  const ProductPlan plan = plan_product(dy, x.size(1), route);
  if (!plan.onednn && plan.dtype == sum.scalar_type()) {
    sum.addmm_(dy.to(plan.dtype).t(), x.to(plan.dtype));
  } else {
    sum.add_(planned_weight_gradient(dy, x, plan));
  }
}

at::Tensor linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                  Route route) {
  if (!x.is_cpu() || x.numel() == 0 || !can_fuse({x, weight, bias}))
    return at::linear(x, weight, bias);
  const at::Tensor input = autocast_operand(x);
  const at::Tensor matrix = autocast_operand(weight);
  const at::Tensor offset = autocast_operand(bias);

  // at::linear also takes operands that do not fit together, and says what is wrong with them.
  if (!input.is_floating_point() || input.dtype() != matrix.dtype() ||
      input.size(-1) != matrix.size(1)) {
    return at::linear(input, matrix, offset);
  }
  at::Tensor y =
      LinearFunction::apply(input.dim() == 2 ? input : input.reshape({-1, input.size(-1)}), matrix,
                            offset.defined() ? std::optional(offset) : std::nullopt, route);
  if (input.dim() == 2) return y;
  std::vector<int64_t> shape = input.sizes().vec();
  shape.back() = matrix.size(0);
  return y.view(shape);
}

}  // namespace thaw::detail
