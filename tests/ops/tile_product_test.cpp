// Where there are no AMX tiles these cases test the BLAS, which must pass them too.
#include "ops/tile_product.h"

#include <c10/util/ScopeExit.h>

#include "ops/products.h"
#include "support/testing.h"

namespace {

torch::Tensor tiled(const torch::Tensor& x, const torch::Tensor& weight,
                    const torch::Tensor& bias = {}) {
  return thaw::detail::linear_output(x, weight, bias);
}

/// The largest error of x · weightᵀ, in units of float32's rounding of the sum of the terms' sizes.
double roundings(const torch::Tensor& y, const torch::Tensor& x, const torch::Tensor& weight) {
  const auto a = x.to(torch::kDouble), b = weight.to(torch::kDouble).t();
  return ((y - a.mm(b)).abs() / a.abs().mm(b.abs())).max().item<double>() * 0x1p24;
}

/// Row-major or column-major, inside a larger matrix of NaN.
torch::Tensor surrounded(const torch::Tensor& values, bool is_transposed) {
  const auto inner = is_transposed ? values.t() : values;
  const auto view =
      torch::constant_pad_nd(inner, {3, 2, 1, 1}, NAN).slice(0, 1, -1).slice(1, 3, -2);
  return is_transposed ? view.t() : view;
}

}  // namespace

TEST_CASE("large products have float32's accuracy in every layout, on any number of threads") {
  using Sizes = std::array<int64_t, 3>;
  const auto [rows, depth, columns] =
      GENERATE(Sizes{67, 97, 2100}, Sizes{2100, 81, 79}, Sizes{65, 3001, 95}, Sizes{401, 385, 417});
  const int threads = GENERATE(1, 3);
  CAPTURE(rows, depth, columns, threads);
  const auto restore =
      c10::make_scope_exit([before = at::get_num_threads()] { at::set_num_threads(before); });
  at::set_num_threads(threads);
  torch::manual_seed(2);
  for (const int layout : {0, 1, 2, 3}) {
    const auto x = surrounded(torch::randn({rows, depth}), (layout & 1) != 0);
    const auto weight = surrounded(torch::randn({columns, depth}), (layout & 2) != 0);
    const auto bias = torch::randn({columns});
    const auto y = tiled(x, weight);
    CHECK(roundings(y, x, weight) < 8);

    const auto wider = torch::zeros({rows + 1, columns + 2});
    const auto inner = wider.slice(0, 0, -1).slice(1, 1, -1);
    thaw::detail::write_linear_output(inner, x, weight, bias);
    thaw::detail::add_linear_weight_gradient(inner, x.t(), weight.t());
    CHECK_CLOSE(wider, torch::constant_pad_nd(2 * y + bias, {1, 1, 0, 1}), 2e-4);
  }
}

TEST_CASE("large products keep all 24 bits of an operand, whatever its size") {
  torch::manual_seed(3);
  const auto x = torch::randn({512, 256}) * torch::randint(-70, 120, {512, 256}).exp2();
  CHECK_SAME(tiled(x, torch::eye(256)), x);
  CHECK_SAME(tiled(torch::eye(256), x), x.t());

  // A denormal number may count as zero, but does no harm to its neighbours.
  x.slice(1, 16, 32).fill_(1e-39);
  CHECK_SAME(tiled(x * (x.abs() < 1), torch::eye(256)).slice(1, 0, 16),
             (x * (x.abs() < 1)).slice(1, 0, 16));
}

TEST_CASE("large products pass on infinities and NaN as libtorch does") {
  const auto x = torch::ones({512, 256});
  const float odd = GENERATE(INFINITY, -INFINITY, NAN, std::numeric_limits<float>::max());
  x[70][3] = odd;
  const auto weight = torch::full({256, 256}, 0.5), bias = torch::zeros({256});
  bias[5] = -INFINITY;
  CHECK_CLOSE(tiled(x, weight, bias), torch::linear(x, weight, bias), 1e-6);
}

TEST_CASE("an infinity in one row leaves the exact rows around it as they were") {
  const auto x = torch::randn({100, 256}), weight = torch::randn({128, 256});
  const auto first_rows = [&] {
    return thaw::detail::linear_output(x, weight, {}, thaw::detail::Route::exact_rows)
        .slice(0, 0, 99);
  };
  const auto before = first_rows();
  x[99][0] = INFINITY;
  CHECK_SAME(first_rows(), before);
}

TEST_CASE("the tiles are left alone for small products, and when oneDNN is off") {
  CHECK_FALSE(thaw::detail::tiles_are_fastest(8, 4096, 4096));
  const auto restore = c10::make_scope_exit([] { at::globalContext().setUserEnabledMkldnn(true); });
  at::globalContext().setUserEnabledMkldnn(false);
  CHECK_FALSE(thaw::detail::tiles_are_fastest(4096, 4096, 4096));
}
