#include <thaw/freeze/freezer.h>

#include "support/testing.h"

namespace nn = torch::nn;

TEST_CASE("train() inside a scope moves no statistics and drops nothing") {
  nn::Sequential model;
  if (GENERATE(true, false)) model->push_back(nn::Linear(3, 3));
  const nn::BatchNorm1d norm(3);
  model->push_back(norm);
  model->push_back(nn::Dropout(0.5));
  const auto x = torch::randn({8, 3}) + 5;
  {
    const auto frozen = thaw::freeze(model);
    const auto expected = model->forward(x);
    model->train();
    CHECK_SAME(model->forward(x), expected);
    norm.ptr()->train();
    CHECK_SAME(model->forward(x), expected);
    CHECK_SAME(norm->running_mean, torch::zeros({3}));
    CHECK(norm->num_batches_tracked.item<int64_t>() == 0);
  }
  CHECK(norm->is_training());
  model->forward(x);
  CHECK(norm->num_batches_tracked.item<int64_t>() == 1);
}

TEST_CASE("a scope leaves the statistics of the rest of the model live") {
  nn::Sequential model(nn::BatchNorm1d(3), nn::BatchNorm1d(3));
  const auto frozen = thaw::freeze(model, "1");
  model->train();
  model->forward(torch::randn({8, 3}));
  CHECK(model->named_buffers()["0.num_batches_tracked"].item<int64_t>() == 1);
  CHECK(model->named_buffers()["1.num_batches_tracked"].item<int64_t>() == 0);
}
