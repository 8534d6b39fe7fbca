#include "ops/products.h"

#include <algorithm>
#include <array>

#include <ATen/ATen.h>

#include "compat/allocation.h"
#include "compat/autocast.h"
#include "compat/interceptor.h"
#include "compat/operators.h"
#include "compat/parallel.h"
#include "kernels/linear.h"
#include "ops/tile_product.h"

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

// How one product is computed.
struct ProductPlan {
  at::ScalarType dtype;
  bool onednn = false;
  bool tiles = false;  ///< goes before `onednn`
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
                        has_onednn_linear() && at::globalContext().userEnabledMkldnn();
  // MKL equals oneDNN on Intel's processors and runs at half its speed on others. For bfloat16
  // ATen would call oneDNN itself, but without rounding the rows.
  const bool wins =
      (!processor.intel || plan.dtype == at::kBFloat16) && multiplications >= small_product;
  plan.onednn = possible && (wins || route == Route::exact_rows);
  plan.tiles = plan.dtype == at::kFloat &&
               (route == Route::exact_rows
                    ? tiles_suit(operand.size(1), other_size)
                    : tiles_are_fastest(operand.size(0), operand.size(1), other_size));
  return plan;
}

// Keeps autograd, autocast and the interceptor out of a product.
class PlainArithmetic {
  at::NoGradGuard no_grad_;
  NoAutocastScope no_autocast_;
  NoInterceptionScope no_interception_;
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
  // Shrunk rather than narrowed: autograd forbids writing to a view that a Function returns.
  return onednn_linear(left, right, bias).resize_({rows, right.size(0)});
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

// left · rightᵀ + bias in float32.
at::Tensor tile_product(const at::Tensor& left, const at::Tensor& right, const at::Tensor& bias,
                        Route route) {
  at::Tensor out =
      empty_for_writing({left.size(0), right.size(0)}, left.options().dtype(at::kFloat));
  write_tile_product(out, left.to(at::kFloat), right.to(at::kFloat),
                     cast_if_defined(bias, at::kFloat), route);
  return out;
}

// dyᵀ · x in the dtype of the plan.
at::Tensor planned_weight_gradient(const at::Tensor& dy, const at::Tensor& x, ProductPlan plan) {
  if (plan.tiles) return tile_product(dy.t(), x.t(), {}, Route::fastest);
  if (!plan.onednn) return blas_product(dy.to(plan.dtype).t(), x.to(plan.dtype));
  return onednn_product(with_rounded_rows(dy, plan.dtype).t(), with_rounded_rows(x, plan.dtype).t(),
                        {}, dy.size(1));
}

}  // namespace

at::Tensor blas_product(const at::Tensor& left, const at::Tensor& right, const at::Tensor& bias) {
  at::Tensor out = empty_for_writing({left.size(0), right.size(1)}, left.options());
  return bias.defined() ? at::addmm_out(out, bias, left, right) : at::mm_out(out, left, right);
}

bool blas_is_fastest() { return this_processor().intel || !this_processor().x86; }

at::Tensor linear_output(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                         Route route) {
  const PlainArithmetic plain;
  const auto [dtype, onednn, tiles] = plan_product(x, weight.size(0), route);
  if (tiles) return tile_product(x, weight, bias, route).to(x.scalar_type());
  if (needs_fixed_order(x, {dtype, onednn}, route)) {
    return fixed_order_output(x, weight, bias).to(x.scalar_type());
  }
  const at::Tensor y =
      onednn ? onednn_product(with_rounded_rows(x, dtype), weight.to(dtype),
                              cast_if_defined(bias, dtype), x.size(0))
             : blas_product(x.to(dtype), weight.to(dtype).t(), cast_if_defined(bias, dtype));
  return y.to(x.scalar_type());
}

void write_linear_output(const at::Tensor& y, const at::Tensor& x, const at::Tensor& weight,
                         const at::Tensor& bias, Route route) {
  const PlainArithmetic plain;
  at::Tensor out = y;
  const ProductPlan plan = plan_product(x, weight.size(0), route);
  if (route == Route::exact_rows || plan.onednn || y.dtype() != x.dtype() ||
      y.element_size() == 2) {
    out.copy_(linear_output(x, weight, bias, route));
  } else if (plan.tiles) {
    write_tile_product(y, x, weight, bias, route);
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
  if (plan.tiles && sum.scalar_type() == at::kFloat && sum.stride(1) == 1) {
    add_tile_product(sum, dy.to(at::kFloat).t(), x.to(at::kFloat).t());
  } else if (!plan.onednn && plan.dtype == sum.scalar_type()) {
    sum.addmm_(dy.to(plan.dtype).t(), x.to(plan.dtype));
  } else {
    sum.add_(planned_weight_gradient(dy, x, plan));
  }
}

}  // namespace thaw::detail
