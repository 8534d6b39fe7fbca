#include <thaw/core/autocast.h>
#include <thaw/ops/linear.h>

#include "ops/products.h"
#include "support/testing.h"

using thaw::detail::Route;

TEST_CASE("the products of a linear layer agree with float64 on every route") {
  torch::manual_seed(1);
  const Route route = GENERATE(Route::fastest, Route::exact_rows);
  const auto dtype = GENERATE(torch::kDouble, torch::kFloat, torch::kBFloat16, torch::kHalf);
  const int64_t rows = GENERATE(0, 1, 32, 173);
  CAPTURE(route, dtype, rows);
  const double tolerance = c10::elementSize(dtype) == 2 ? 1e-2 : 1e-4;

  // None of these is contiguous.
  const auto x = torch::randn({96, rows}, dtype).t();
  const auto weight = torch::randn({77, 100}, dtype).narrow(1, 2, 96);
  const auto bias = torch::randn({77, 2}, dtype).select(1, 1);
  const auto dy = torch::randn({rows, 80}, dtype).narrow(1, 1, 77);
  const auto wide = [](const torch::Tensor& tensor) { return tensor.to(torch::kDouble); };

  const auto y = thaw::detail::linear_output(x, weight, bias, route);
  CHECK(y.scalar_type() == dtype);
  CHECK_CLOSE(wide(y), wide(x).mm(wide(weight).t()) + wide(bias), tolerance);
  const auto columns = torch::zeros({rows, 80}, dtype);
  thaw::detail::write_linear_output(columns.narrow(1, 1, 77), x, weight, bias, route);
  CHECK_CLOSE(columns, torch::constant_pad_nd(y, {1, 2}), tolerance);
  CHECK_CLOSE(wide(thaw::detail::linear_input_gradient(dy, weight, route)),
              wide(dy).mm(wide(weight)), tolerance);
  const auto expected = wide(dy).t().mm(wide(x));
  CHECK_CLOSE(wide(thaw::detail::linear_weight_gradient(dy, x, route)), expected, tolerance);
  const auto sum = torch::ones({77, 96}, c10::promoteTypes(dtype, torch::kFloat));
  thaw::detail::add_linear_weight_gradient(sum, dy, x, route);
  CHECK_CLOSE(wide(sum), expected + 1, tolerance);
}

TEST_CASE("linear has the first and second derivatives of its plain form") {
  torch::manual_seed(2);
  const int trainable = GENERATE(1, 2, 3, 4, 7);  // One bit each for x, weight and bias.
  const bool has_bias = trainable != 3;
  const auto x = torch::randn({3, 5, 16}).requires_grad_((trainable & 1) != 0);
  const auto weight = torch::randn({9, 16}).div(4).requires_grad_((trainable & 2) != 0);
  const auto bias =
      has_bias ? torch::randn({9}).requires_grad_((trainable & 4) != 0) : torch::Tensor();
  std::vector<torch::Tensor> leaves;
  for (const auto& leaf : {x, weight, bias}) {
    if (leaf.defined() && leaf.requires_grad()) leaves.push_back(leaf);
  }

  const auto derivatives = [&](const torch::Tensor& y) {
    const auto loss = y.tanh_().square().sum();
    auto all = torch::autograd::grad({loss}, leaves, {}, true);
    const auto first = torch::autograd::grad({loss}, leaves, {}, true, true);
    for (const auto& second : torch::autograd::grad({first[0].square().sum()}, leaves)) {
      all.push_back(second);
    }
    return all;
  };
  const thaw::ops::ExactRowsScope rows(GENERATE(false, true));
  const auto actual = derivatives(thaw::ops::linear(x, weight, bias));
  const auto expected = derivatives(thaw::ops::plain::linear(x, weight, bias));
  for (size_t i = 0; i < expected.size(); ++i) CHECK_CLOSE(actual[i], expected[i], 1e-4);
}

TEST_CASE("linear's gradients are right when few rows have one") {
  torch::manual_seed(5);
  const auto dtype = GENERATE(torch::kFloat, torch::kBFloat16);
  const int64_t live = GENERATE(0, 1, 6, 7);
  const auto options = torch::dtype(dtype).requires_grad(true);
  const std::vector leaves{torch::randn({12, 8}, options), torch::randn({5, 8}, options),
                           torch::randn({5}, options)};
  const auto dy = torch::zeros({12, 5}, dtype);
  dy.select(1, 4).index_fill_(0, torch::randperm(12).narrow(0, 0, live), -2);

  const auto actual =
      torch::autograd::grad({thaw::ops::linear(leaves[0], leaves[1], leaves[2])}, leaves, {dy});
  const auto expected = torch::autograd::grad(
      {thaw::ops::plain::linear(leaves[0], leaves[1], leaves[2])}, leaves, {dy});
  for (size_t i = 0; i < 3; ++i)
    CHECK_CLOSE(actual[i], expected[i], dtype == torch::kFloat ? 1e-5 : 1e-2);
}

TEST_CASE("linear honours autocast") {
  torch::manual_seed(3);
  const auto x = torch::randn({40, 64}, torch::requires_grad());
  const auto weight = torch::randn({24, 64}, torch::requires_grad());
  torch::Tensor y, expected, product;
  {
    const thaw::AutocastScope scope(torch::kCPU, torch::kBFloat16);
    y = thaw::ops::linear(x, weight, {});
    expected = thaw::ops::plain::linear(x, weight);
    product = thaw::detail::linear_output(x, weight, {});
  }

  CHECK(y.scalar_type() == torch::kBFloat16);
  CHECK(product.scalar_type() == torch::kFloat);
  CHECK_CLOSE(y, expected, 1e-2);
  CHECK_CLOSE(torch::autograd::grad({y.sum()}, {weight})[0],
              torch::autograd::grad({expected.sum()}, {weight})[0], 1e-2);
}

TEST_CASE("on the exact route a row's bits do not depend on the other rows") {
  const bool with_onednn = GENERATE(true, false);
  torch::manual_seed(4);
  const int threads_before = torch::get_num_threads();
  const int threads = GENERATE(1, 2, 7, 16);
  const auto [in, out] =
      GENERATE(std::pair(32, 37), std::pair(384, 384), std::pair(1536, 384), std::pair(3072, 768));
  const auto x = torch::randn({600, in});
  const auto weight = torch::randn({out, in});
  const auto bias = torch::randn({out});

  torch::set_num_threads(threads);
  at::globalContext().setUserEnabledMkldnn(with_onednn);
  const auto all = thaw::detail::linear_output(x, weight, bias, Route::exact_rows);
  const auto exact = torch::linear(x.narrow(0, 590, 10).to(torch::kDouble),
                                   weight.to(torch::kDouble), bias.to(torch::kDouble));
  CHECK(thaw::testing::max_error(all.narrow(0, 590, 10), exact) < 3e-7 * in);
  for (const int64_t rows : {1, 12, 33, 150, 290}) {
    CAPTURE(with_onednn, threads, in, out, rows);
    CHECK_SAME(thaw::detail::linear_output(x.narrow(0, 5, rows), weight, bias, Route::exact_rows),
               all.narrow(0, 5, rows));
  }
  at::globalContext().setUserEnabledMkldnn(true);
  torch::set_num_threads(threads_before);
}

TEST_CASE("linear gives exact rows inside a scope, which nests") {
  torch::manual_seed(6);
  const auto x = torch::randn({300, 1536}), weight = torch::randn({384, 1536});
  CHECK_FALSE(thaw::ops::ExactRowsScope::is_active());
  const thaw::ops::ExactRowsScope outer;
  {
    const thaw::ops::ExactRowsScope inner(false);
    CHECK_FALSE(thaw::ops::ExactRowsScope::is_active());
  }
  const auto all = thaw::ops::linear(x, weight);
  for (const int64_t rows : {1, 7, 100}) {
    CHECK_SAME(thaw::ops::linear(x.narrow(0, 3, rows), weight), all.narrow(0, 3, rows));
  }
}

TEST_CASE("linear takes and refuses the operands that its plain form does") {
  const auto x = torch::randn({4, 3}), weight = torch::randn({2, 3});
  CHECK_CLOSE(thaw::ops::linear(x[0], weight), thaw::ops::plain::linear(x[0], weight), 1e-6);
  CHECK_SAME(thaw::ops::linear(x, weight[0]), thaw::ops::plain::linear(x, weight[0]));
  const auto one = torch::ones({1});
  CHECK_SAME(thaw::ops::linear(x, weight, one), thaw::ops::plain::linear(x, weight, one));
  CHECK_THROWS_AS(thaw::ops::linear(x, weight.t()), c10::Error);
  CHECK_THROWS_AS(thaw::ops::linear(x, weight, torch::ones({5})), c10::Error);
}
