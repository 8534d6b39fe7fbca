#include <algorithm>
#include <limits>

#include <thaw/analysis/cka.h>
#include <thaw/analysis/eigen.h>

#include "analysis/rows.h"
#include "core/messages.h"

namespace thaw {

void LinearCka::add(const at::Tensor& x, const at::Tensor& y) {
  constexpr std::string_view caller = "LinearCka::add";
  const at::Tensor x_rows = detail::to_product_rows(caller, "features x", x, x_);
  const at::Tensor y_rows = detail::to_product_rows(caller, "features y", y, y_);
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
  if (count() < 2) {
    detail::fail("LinearCka::value", "it needs at least 2 examples, and has ", count());
  }
  const auto norm = [](const at::Tensor& sum) { return as_matrix<const double>(sum.cpu()).norm(); };
  const double xx = norm(xx_);
  const double xy = norm(xy_);
  const double yy = norm(yy_);
  if (xx == 0 || yy == 0) return std::numeric_limits<double>::quiet_NaN();
  return std::min((xy / xx) * (xy / yy), 1.0);
}

double linear_cka(const at::Tensor& x, const at::Tensor& y) {
  LinearCka cka;
  cka.add(x, y);
  return cka.value();
}

}  // namespace thaw
