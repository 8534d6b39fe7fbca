#include "manual/setting.h"

TEST_CASE_METHOD(thaw::testing::Page, "lora.md") {
  thaw::testing::Net model, base;
  thaw::load_state_dict(base, thaw::state_dict(model));
  const auto x = torch::randn({32, 4});
  const auto labels = (x.select(1, 0) > 0).to(torch::kLong);
  const auto before = model->forward(x);
#include "lora/1.inc"
  CHECK((thaw::cross_entropy(model->forward(x), labels) < thaw::cross_entropy(before, labels) / 2)
            .item<bool>());

  torch::Tensor reference;
#include "lora/2.inc"
  CHECK_SAME(reference, before);
  thaw::testing::Net merged;
  thaw::load_weights(merged, "merged.safetensors");
  CHECK_CLOSE(merged->forward(x), model->forward(x), 1e-5);
}
