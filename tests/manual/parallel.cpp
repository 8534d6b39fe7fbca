// A case of the suite only where thaw::parallel is built.
#include <thaw/parallel.h>

#include "manual/setting.h"

using namespace thaw::testing;

TEST_CASE_METHOD(Page, "parallel.md") {
  Net model;
  thaw::AdamW optimizer(model->parameters());
  thaw::Freezer freezer(model, thaw::FreezeSchedule::unfreeze_at({{"blocks", 50}}));
  const auto data = torch::randn({16, 4});
  thaw::ShuffleSampler sampler(16);
  const auto mean_loss = [&](const std::vector<size_t>& rows) {
    const auto x = data.index({torch::tensor(std::vector<int64_t>(rows.begin(), rows.end()))});
    return model->forward(x).square().mean();
  };
  const int64_t steps = 100;
  const size_t batch_size = 4;
  const auto before = mean_loss({0, 1, 2}).item<double>();
#include "parallel/1.inc"
  CHECK(mean_loss({0, 1, 2}).item<double>() < before / 2);
  CHECK(thaw::list_checkpoints("run").size() == 1);

  const std::vector<size_t> rows{0, 1};
  optimizer.zero_grad();
#include "parallel/2.inc"
  CHECK_SAME(model->head->bias.grad(),
             torch::autograd::grad({mean_loss(rows)}, {model->head->bias})[0]);
}
