#include <thaw/analysis/cka.h>
#include <thaw/analysis/linear_probe.h>
#include <thaw/analysis/statistics.h>

#include "analysis/reference.h"

using thaw::testing::analysis_reference;
using thaw::testing::expected;
using thaw::testing::from_lists;

namespace {

thaw::LinearProbe streamed(const torch::Tensor& x, const torch::Tensor& targets, int64_t size) {
  thaw::LinearProbe probe;
  for (int64_t i = 0; i < x.size(0); i += size) {
    probe.add(x.slice(0, i, i + size), targets.slice(0, i, i + size));
  }
  return probe;
}

}  // namespace

TEST_CASE("a linear probe matches scikit-learn however the examples are batched") {
  const int64_t size = GENERATE(1, 7, 40);
  const auto classifier = streamed(expected("x"), expected("classes").to(torch::kInt32), size);
  const auto regressor = streamed(expected("x"), expected("y"), size);
  const auto held_out = expected("held_out");
  for (const auto& fit : analysis_reference()["ridge"]) {
    const thaw::LinearProbeOptions options{.alpha = fit["alpha"].get<double>(),
                                           .standardize = fit["standardize"].get<bool>()};
    CHECK_CLOSE(classifier.fit(options).scores(held_out), from_lists(fit["one_hot"]), 1e-10);
    CHECK_CLOSE(regressor.fit(options).scores(held_out), from_lists(fit["values"]), 1e-10);
  }
  CHECK_SAME(classifier.fit().classify(held_out), expected("predicted").to(torch::kInt64));
}

TEST_CASE("a linear probe takes fewer examples than features") {
  const auto probe = streamed(expected("x").slice(0, 0, 3), expected("y").slice(0, 0, 3), 2);
  CHECK_CLOSE(probe.fit({.standardize = false}).scores(expected("held_out")),
              expected("few_examples"), 1e-10);
}

TEST_CASE("without a penalty a linear probe finds the exact map, token by token") {
  torch::manual_seed(0);
  const auto x = torch::randn({4, 9, 5}, torch::kFloat64);
  const auto weight = torch::randn({5}, torch::kFloat64);
  thaw::LinearProbe probe;
  probe.add(x, x.matmul(weight) + 2);
  const thaw::LinearReadout readout = probe.fit({.alpha = 0});
  CHECK(probe.count() == 36);
  CHECK_CLOSE(readout.weight, weight.unsqueeze(0), 1e-12);
  CHECK_CLOSE(readout.bias, torch::full({1}, 2, torch::kFloat64), 1e-12);

  const auto repeated = streamed(torch::cat({x[0], 3 * x[0]}, 1), x[0], 4);
  CHECK_FAILS(repeated.fit({.alpha = 0}), "alpha = 0 is too small");
}

TEST_CASE("a linear probe refuses bad input and keeps what it had") {
  CHECK_FAILS(thaw::LinearProbe().fit(), "no examples");
  auto probe = streamed(expected("x"), expected("classes").to(torch::kInt64), 40);
  const thaw::LinearReadout before = probe.fit();
  const auto x = torch::ones({2, 6});
  CHECK_FAILS(probe.add(x, torch::tensor({0, -100})), "class -100 is outside 0 to 65535");
  CHECK_FAILS(probe.add(x, torch::tensor({0, 1 << 30})), "is outside");
  CHECK_FAILS(probe.add(x, torch::tensor({0, 1, 2})), "each example needs one target");
  CHECK_FAILS(probe.add(x, torch::ones({2})), "earlier ones were class numbers");
  CHECK_FAILS(probe.add(x * NAN, torch::tensor({0, 9})), "NaN");
  CHECK_FAILS(probe.add(x, {}), "targets is undefined");
  CHECK_FAILS(probe.fit({.alpha = -1}), "alpha is -1");
  CHECK_FAILS(before.scores(torch::ones({2, 5})), "not [..., 6]");
  CHECK_SAME(probe.fit().weight, before.weight);
}

TEST_CASE("a linear probe is summed on a GPU", "[cuda]") {
  const auto device = thaw::testing::cuda_device();
  const auto probe = streamed(expected("x").to(device), expected("classes").to(torch::kInt64), 7);
  CHECK_SAME(probe.fit().classify(expected("held_out").to(device)).cpu(),
             expected("predicted").to(torch::kInt64));
}
