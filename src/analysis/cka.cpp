#include <algorithm>
#include <cmath>
#include <limits>

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>

#include <thaw/analysis/cka.h>
#include <thaw/analysis/eigen.h>

#include "analysis/rows.h"
#include "core/messages.h"

namespace thaw {

at::Tensor LinearCka::Side::add(const at::Tensor& rows) {
  if (!first_row.defined()) first_row = rows[0].clone();
  const at::Tensor squares = (rows - first_row).square().sum(1, /*keepdim=*/true);
  return at::cat({features.add(rows), distances.add(squares)}, 1);
}

at::Tensor LinearCka::Side::to_squared_norm() const {
  return at::cat({-2 * (features.mean() - first_row), first_row.new_ones({1})}).cpu();
}

void LinearCka::add(const at::Tensor& x, const at::Tensor& y) {
  constexpr std::string_view caller = "LinearCka::add";
  const at::Tensor x_rows = detail::to_product_rows(caller, "features x", x, x_.features);
  const at::Tensor y_rows = detail::to_product_rows(caller, "features y", y, y_.features);
  if (x.sizes().slice(0, x.dim() - 1) != y.sizes().slice(0, y.dim() - 1)) {
    detail::fail(caller, "x has shape ", x.sizes(), " and y ", y.sizes(),
                 ": only the last dimension may differ");
  }
  if (x_rows.size(0) == 0) return;
  const at::Tensor x_terms = x_.add(x_rows);
  const at::Tensor y_terms = y_.add(y_rows.to(x_rows.device()));
  xx_ = detail::add_product(xx_, x_terms, x_terms);
  xy_ = detail::add_product(xy_, x_terms, y_terms);
  yy_ = detail::add_product(yy_, y_terms, y_terms);
}

double LinearCka::value() const {
  if (count() < 4) {
    detail::fail("LinearCka::value", "it needs at least 4 examples, and has ", count());
  }
  const auto n = static_cast<double>(count());
  const auto without_distances = [](const at::Tensor& sum) {
    return sum.slice(0, 0, -1).slice(1, 0, -1);
  };
  const auto x_total = without_distances(xx_).trace().item<double>();
  const auto y_total = without_distances(yy_).trace().item<double>();
  const auto hsic = [&](const at::Tensor& products, const Side& left, const Side& right,
                        double totals) {
    const at::Tensor sum = products.cpu();
    const double norm_products =
        left.to_squared_norm().dot(sum.mv(right.to_squared_norm())).item<double>() + totals / n;
    return as_matrix<const double>(without_distances(sum)).squaredNorm() -
           n / (n - 2) * norm_products + totals / ((n - 1) * (n - 2));
  };
  const double xx = hsic(xx_, x_, x_, x_total * x_total);
  const double xy = hsic(xy_, x_, y_, x_total * y_total);
  const double yy = hsic(yy_, y_, y_, y_total * y_total);
  if (xx <= 0 || yy <= 0) return std::numeric_limits<double>::quiet_NaN();
  return std::clamp(xy / xx * std::sqrt(xx / yy), -1.0, 1.0);
}

double linear_cka(const at::Tensor& x, const at::Tensor& y) {
  LinearCka cka;
  cka.add(x, y);
  return cka.value();
}

}  // namespace thaw
