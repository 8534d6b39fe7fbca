// The examples of docs/softmax.md and docs/calibration.md.
#include <thaw/core/autocast.h>
#include <thaw/softmax/calibration.h>
#include <thaw/softmax/head.h>
#include <thaw/softmax/softmax.h>

#include "support/testing.h"

TEST_CASE("the examples of the softmax page") {
  const auto x = torch::randn({8, 384});
  const auto labels = torch::randint(77, {8}, torch::kLong);

  thaw::SoftmaxHead head(384, 77, thaw::SoftmaxHeadOptions{.temperature = 2.0});
  head->loss(x, labels, {.label_smoothing = 0.1}).backward();
  auto probabilities = head(x);
  auto sharper = thaw::softmax(head->logits(x), {.temperature = 0.7});
  CHECK_CLOSE(probabilities, sharper, 1e-7);  // a new head is uniform at any temperature

  const int64_t step = 500;
  head->set_temperature(thaw::annealed_temperature(step, {.start = 4, .end = 1, .steps = 1000}));
  CHECK(head->temperature() == 2.5);

  torch::Tensor loss;
  {
    const thaw::AutocastScope autocast(torch::kCPU, torch::kBFloat16);
    loss = head->loss(x, labels);
  }
  loss.backward();
  CHECK_CLOSE(loss, torch::tensor(std::log(77.0)), 1e-6);
}

TEST_CASE("the example of the calibration page") {
  // The labels are drawn from the logits at a temperature of 3.
  torch::manual_seed(0);
  thaw::SoftmaxHead head(6, 4);
  head->weight.detach().normal_(0, 2);
  const auto held_out = torch::randn({20'000, 6});
  const auto labels = (head->logits(held_out) / 3).softmax(1).multinomial(1).view(-1);

  double before = thaw::expected_calibration_error(head(held_out), labels);
  head->set_temperature(thaw::fit_temperature(head->logits(held_out), labels));
  double after = thaw::expected_calibration_error(head(held_out), labels);
  CHECK(head->temperature() == Catch::Approx(3).epsilon(0.05));
  CHECK(after < before / 10);
}
