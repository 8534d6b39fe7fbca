#include "manual/setting.h"

TEST_CASE("ops.md") {
  torch::manual_seed(0);
  const auto padded = torch::randn({3, 5, 8}), weight = torch::randn({24, 8});
#include "ops/1.inc"
  const auto second = torch::linear(padded[1].narrow(0, 0, 2), weight).view({2, 3, 2, 4});
  const auto heads = second.permute({1, 2, 0, 3});
  const auto alone = torch::scaled_dot_product_attention(heads[0], heads[1], heads[2]);
  CHECK_CLOSE(y[1].narrow(0, 0, 2), torch::gelu(alone.transpose(0, 1).flatten(1)), 1e-4);
  CHECK_SAME(y[1].narrow(0, 2, 3), torch::zeros({3, 8}));
}
