#include <thaw/analysis/cka.h>

#include "analysis/reference.h"

using thaw::testing::analysis_reference;
using thaw::testing::expected;

TEST_CASE("CKA matches NumPy's Gram-matrix form however the examples are batched") {
  const int64_t size = GENERATE(1, 7, 40);
  const auto xs = expected("x").split(size);
  const auto ys = expected("y").split(size);
  thaw::LinearCka cka;
  for (size_t i = 0; i < xs.size(); ++i) cka.add(xs[i], ys[i]);
  CHECK(cka.count() == 40);
  CHECK(std::abs(cka.value() - analysis_reference()["cka"].get<double>()) < 1e-13);
}

TEST_CASE("CKA ignores rotation, scale and shift") {
  torch::manual_seed(0);
  const auto x = torch::randn({5, 10, 8}, torch::kFloat64);
  const auto rotation = std::get<0>(torch::linalg_qr(torch::randn({8, 8}, torch::kFloat64)));
  CHECK(thaw::linear_cka(x, 3 * x.matmul(rotation) + 1e4) > 1 - 1e-10);
  CHECK(thaw::linear_cka(x, x) == 1);
  CHECK(thaw::linear_cka(torch::randn({5000, 8}), torch::randn({5000, 8})) < 0.01);
  CHECK(std::abs(thaw::linear_cka(torch::randn({64, 384}), torch::randn({64, 384}))) < 0.1);
  CHECK(std::isnan(thaw::linear_cka(x, torch::full_like(x, 0.1))));
}

TEST_CASE("CKA refuses a bad batch and keeps what it had") {
  thaw::LinearCka cka;
  CHECK_FAILS(cka.value(), "at least 4 examples");
  cka.add(expected("x"), expected("y"));
  const double before = cka.value();
  CHECK_FAILS(cka.add(torch::ones({2, 6}), torch::ones({3, 3})), "only the last dimension");
  CHECK_FAILS(cka.add(torch::ones({2, 6}), torch::ones({2, 3}) / 0), "y hold a NaN or an infinity");
  CHECK_FAILS(thaw::linear_cka(torch::ones({2, 8193}), torch::ones({2, 1})), "limit is 8,192");
  CHECK(cka.value() == before);
}

TEST_CASE("CKA is summed on a GPU", "[cuda]") {
  const auto device = thaw::testing::cuda_device();
  const double cka = thaw::linear_cka(expected("x").to(device), expected("y"));
  CHECK(std::abs(cka - analysis_reference()["cka"].get<double>()) < 1e-12);
}
