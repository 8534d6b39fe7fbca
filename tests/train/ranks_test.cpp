#include <thaw/parallel/data_parallel.h>
#include <thaw/train/ranks.h>

#include "support/testing.h"

namespace {

/// One of three that all say the same.
struct Second : thaw::Ranks {
  int rank() const override { return 1; }
  int size() const override { return 3; }
  std::vector<std::string> all_gather(std::string_view bytes) const override {
    return std::vector<std::string>(3, std::string(bytes));
  }
};

}  // namespace

TEST_CASE("one process makes the calls of a data-parallel loop") {
  const thaw::OneProcess alone;
  torch::nn::Linear model(1, 1);
  const thaw::parallel::DataParallel parallel(alone, model);
  CHECK(alone.share(std::vector{4, 5, 6}) == std::vector{4, 5, 6});
  model(torch::ones({3, 1})).sum().backward();
  CHECK(parallel.average_gradients(3) == 0);
  CHECK(model->bias.grad().item<float>() == 3);
  CHECK_FAILS(parallel.average_gradients(3), "no rank has a new gradient");
  CHECK(alone.mean(0.25, 3) == 0.25);
  CHECK(alone.max(-2) == -2);
  CHECK(alone.local_rank() == 0);
  CHECK(alone.give_up("no data") == "no data");
}

TEST_CASE("ranks of one's own share batches, but cannot average gradients") {
  const Second ranks;
  CHECK(ranks.share(std::vector{0, 1, 2, 3, 4}) == std::vector{2, 3});
  CHECK(ranks.mean(2) == Catch::Approx(2));
  const torch::nn::Linear model(1, 1);
  CHECK_FAILS(thaw::parallel::DataParallel(ranks, model), "Give it a World");
}
