#include <thaw/analysis/statistics.h>

#include "analysis/reference.h"

using thaw::testing::expected;

TEST_CASE("statistics match NumPy however the examples are batched") {
  thaw::ActivationStatistics statistics;
  for (const auto& batch : expected("x").split(GENERATE(1, 7, 40))) statistics.add(batch);
  statistics.add(torch::empty({0, 6}));
  CHECK(statistics.count() == 40);
  CHECK_CLOSE(statistics.mean(), expected("mean"), 1e-13);
  CHECK_CLOSE(statistics.variance(), expected("variance"), 1e-13);
  CHECK_SAME(statistics.min(), expected("min"));
  CHECK_SAME(statistics.max(), expected("max"));
  CHECK_CLOSE(statistics.zero_fraction(), expected("zero_fraction"), 1e-15);
}

TEST_CASE("statistics of channels count every position") {
  thaw::ActivationStatistics statistics({.dim = 1});
  statistics.add(expected("x").reshape({2, 4, 5, 6}).movedim(3, 1).requires_grad_());
  CHECK(statistics.count() == 40);
  CHECK_CLOSE(statistics.variance(), expected("variance"), 1e-13);
  CHECK_FALSE(statistics.mean().requires_grad());
}

TEST_CASE("a large mean does not swamp the variance") {
  thaw::ActivationStatistics statistics;
  for (const auto& batch : (expected("x") + 1e8).split(3)) statistics.add(batch);
  CHECK_CLOSE(statistics.variance(), expected("variance"), 1e-7);
}

TEST_CASE("a copy of the statistics goes its own way, in or out of inference mode") {
  thaw::ActivationStatistics statistics;
  {
    const c10::InferenceMode inference;
    statistics.add(torch::ones({2, 1}, torch::kBFloat16));
  }
  thaw::ActivationStatistics copy = statistics;
  copy.add(torch::full({2, 1}, 3));
  copy.mean().zero_();
  CHECK(statistics.mean().item<double>() == 1);
  CHECK(copy.mean().item<double>() == 2);
}

TEST_CASE("a NaN spoils only its own feature") {
  thaw::ActivationStatistics statistics;
  statistics.add(torch::tensor({{1.0F, NAN}}));
  statistics.add(torch::tensor({{3.0F, 1.0F}}));
  CHECK_SAME(statistics.mean(), torch::tensor({2.0F, NAN}).to(torch::kFloat64));
  CHECK_SAME(statistics.max(), torch::tensor({3.0F, NAN}).to(torch::kFloat64));
}

TEST_CASE("statistics refuse a batch that does not fit") {
  thaw::ActivationStatistics statistics({.dim = 1});
  CHECK_FAILS(statistics.mean(), "no activations have been added");
  statistics.add(torch::ones({2, 3}));
  CHECK_FAILS(statistics.add(torch::ones({2, 4})), "4 wide, but earlier ones were 3");
  CHECK_FAILS(statistics.add(torch::ones({3})), "nothing in dimension 1");
  CHECK_FAILS(statistics.add(torch::ones({2, 3}).to_sparse()), "dense");
  CHECK_FAILS(statistics.add({}), "undefined");
  CHECK(statistics.count() == 2);
}
