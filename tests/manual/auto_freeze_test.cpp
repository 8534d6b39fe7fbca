#include <thaw/autofreeze/auto_freezer.h>

#include "manual/setting.h"

using thaw::testing::Net;
using thaw::testing::Page;

TEST_CASE_METHOD(Page, "auto-freeze.md") {
  Net model;
  const auto x = torch::randn({64, 4});
  const bool is_learnable = GENERATE(true, false);
  const auto labels = ((is_learnable ? x.select(1, 0) : torch::randn({64})) > 0).to(torch::kLong);
  x.select(1, 0).add_(2 * x.select(1, 0).sign());
  const int64_t steps = 120, steps_per_epoch = 4;
  const double learning_rate = 0.05;
  const auto rows_of = [](int64_t step) { return torch::arange(16) + 16 * (step % 4); };
  const auto loss_of = [&](const torch::Tensor& rows) {
    return thaw::cross_entropy(model->forward(x.index({rows})), labels.index({rows}));
  };
  const auto validation_loss = [&] { return loss_of(torch::arange(64)).item<double>(); };
#include "auto-freeze/1.inc"
  CHECK(freezer.decisions().back().layers_after == (is_learnable ? 1 : 3));
  if (is_learnable) CHECK(cache.stats().misses == 64);
}
