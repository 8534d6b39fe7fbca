#include <thaw/softmax/calibration.h>

#include "helpers.h"

using namespace thaw::testing;
using Catch::Approx;

TEST_CASE("calibration matches SciPy") {
  const auto cases = nlohmann::json::parse(read_bytes(fixture("softmax/calibration.json")));
  const auto& expected = cases.at(GENERATE(0, 1));
  const auto logits = matrix_from(expected["logits"]);
  const auto labels = torch::tensor(expected["labels"].get<std::vector<int64_t>>());
  const double temperature = expected["temperature"];
  CHECK(thaw::fit_temperature(logits, labels) == Approx(temperature).epsilon(1e-6));
  CHECK(thaw::expected_calibration_error(logits.softmax(1), labels, 8) ==
        Approx(expected["ece"].get<double>()).epsilon(1e-7));

  const auto bins = thaw::reliability_bins(logits.softmax(1), labels, 8);
  REQUIRE(bins.size() == 8);
  for (int i = 0; i < 8; ++i) {
    CHECK(bins[i].lower == i / 8.0);
    CHECK(bins[i].upper == (i + 1) / 8.0);
    CHECK_CLOSE(
        torch::tensor({static_cast<double>(bins[i].count), bins[i].confidence, bins[i].accuracy}),
        matrix_from(expected["bins"])[i], 1e-7);
  }

  SECTION("with masked classes, ignored rows, more dimensions and rows enough for many passes") {
    auto padded = torch::pad(logits.to(torch::kFloat32), {0, 1}, "constant", -inf);
    padded = torch::pad(padded, {0, 0, 0, 1}, "constant", NAN).expand({700, 81, 5});
    const auto more_labels = torch::pad(labels, {0, 1}, "constant", -100).expand({700, 81});
    CHECK(thaw::fit_temperature(leaf(padded), more_labels) == Approx(temperature).epsilon(1e-6));
  }
}

TEST_CASE("the fitted temperature stays within its bounds") {
  const auto logits = 50 * torch::eye(3);
  const auto right = torch::tensor({0, 1, 2});
  CHECK(thaw::fit_temperature(logits, right) == 1);
  CHECK(thaw::fit_temperature(logits, right, {.min = 2}) == 2);
  CHECK(thaw::fit_temperature(logits / 1000, torch::tensor({0, 1, 1}), {.min = 0.5}) == 0.5);
  CHECK(thaw::fit_temperature(logits, right.roll(1), {.max = 7}) == 7);
  CHECK(thaw::fit_temperature(torch::zeros({3, 3}), right) == 1);
}

TEST_CASE("a confidence on the edge of a bin belongs to the lower one") {
  const auto bins =
      thaw::reliability_bins(torch::tensor({{0.5, 0.5}, {0.0, 1.0}}), torch::tensor({0, 0}), 2);
  CHECK((bins[0].count == 1 && bins[0].confidence == 0.5 && bins[0].accuracy == 1));
  CHECK((bins[1].count == 1 && bins[1].confidence == 1 && bins[1].accuracy == 0));
}

TEST_CASE("calibration refuses bad arguments") {
  const auto eye = torch::eye(2);
  const auto labels = torch::tensor({0, 1});
  CHECK_FAILS(thaw::fit_temperature(eye, labels + 1), "row 1 has label 2");
  CHECK_FAILS(thaw::fit_temperature(eye, torch::full({2}, -100)), "no labelled row");
  CHECK_FAILS(thaw::fit_temperature(eye * NAN, labels), "must be finite");
  CHECK_FAILS(thaw::fit_temperature(eye.log(), labels.flip(0)), "must be finite");
  CHECK_FAILS(thaw::fit_temperature(eye, labels, {.min = 3, .max = 2}), "above max");
  CHECK_FAILS(thaw::expected_calibration_error(eye * 3, labels), "Pass logits through softmax");
  CHECK_FAILS(thaw::reliability_bins(eye, labels, 0), "bins is 0");
}
