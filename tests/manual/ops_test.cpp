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

TEST_CASE("fast.md") {
  torch::manual_seed(0);
  torch::nn::Linear model(256, 400);
  const auto x = torch::randn({200, 256}), labels = torch::randint(400, {200}, torch::kLong);
#include "fast/1.inc"
  const auto stock = torch::nn::functional::cross_entropy(model->forward(x), labels);
  CHECK_CLOSE(loss, stock, 1e-5);
  CHECK_CLOSE(model->weight.grad(), torch::autograd::grad({stock}, {model->weight})[0], 1e-5);
}
