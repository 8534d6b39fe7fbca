#include <numeric>

#include <thaw/random/state.h>
#include <thaw/train/sampler.h>

#include "support/testing.h"

namespace {

using Indices = std::vector<size_t>;

struct IndexDataset : torch::data::Dataset<IndexDataset, size_t> {
  size_t get(size_t index) override { return index; }
  std::optional<size_t> size() const override { return 10; }
};

/// The batches of 4 that `passes` passes over a data loader give.
std::vector<Indices> loaded_batches(const thaw::ShuffleSamplerOptions& options, int passes,
                                    size_t workers = 0) {
  const auto loader =
      torch::data::make_data_loader(IndexDataset(), thaw::ShuffleSampler(10, options),
                                    torch::data::DataLoaderOptions(4).workers(workers));
  std::vector<Indices> batches;
  for (int pass = 0; pass < passes; ++pass) {
    for (const auto& batch : *loader) batches.push_back(batch);
  }
  return batches;
}

}  // namespace

TEST_CASE("an epoch is a permutation that depends only on the seed and the epoch") {
  const auto order = [](uint64_t seed, int64_t epoch) {
    return thaw::ShuffleSampler(100, {.seed = seed}).batch(epoch, 100);
  };
  const auto before = thaw::RngState::capture();
  Indices all(100);
  std::iota(all.begin(), all.end(), 0);
  CHECK(std::ranges::is_permutation(order(5, 1), all));
  CHECK(order(5, 1) == order(5, 1));
  CHECK(order(5, 1) != order(5, 2));
  CHECK(order(5, 1) != order(6, 0));
  CHECK(thaw::RngState::capture() == before);
}

TEST_CASE("the order of a seed never changes, or old checkpoints would resume on other batches") {
  CHECK(thaw::ShuffleSampler(10, {.seed = 42}).batch(1, 10) ==
        Indices{6, 8, 2, 7, 4, 3, 5, 1, 0, 9});
}

TEST_CASE("every order is equally likely") {
  thaw::ShuffleSampler sampler(3);
  std::map<Indices, int> counts;
  for (int epoch = 0; epoch < 6000; ++epoch) ++counts[sampler.batch(epoch, 3)];
  CHECK(counts.size() == 6);
  for (const auto& [_, count] : counts) CHECK(std::abs(count - 1000) < 120);  // 4 deviations.
}

TEST_CASE("a data loader that starts in the second epoch gives the batches of an unbroken one") {
  const size_t workers = GENERATE(0, 2);
  const auto unbroken = loaded_batches({.seed = 7}, 3, workers);
  REQUIRE(unbroken.size() == 9);
  CHECK(loaded_batches({.seed = 7, .start = {.epoch = 1, .offset = 4}}, 2, workers) ==
        std::vector(unbroken.begin() + 4, unbroken.end()));
  CHECK(loaded_batches({.seed = 7, .start = {.epoch = 1, .offset = 10}}, 2, workers) ==
        std::vector(unbroken.begin() + 6, unbroken.end()));

  thaw::ShuffleSampler sampler(10, {.seed = 7});
  for (const int step : {8, 0, 5, 4}) CHECK(sampler.batch(step, 4) == unbroken[step]);
  CHECK(sampler.position() == thaw::DataPosition{.epoch = 1, .offset = 8});
}

TEST_CASE("drop_last leaves out the short batch") {
  const auto all = loaded_batches({}, 2);
  CHECK(loaded_batches({.drop_last = true}, 2) == std::vector{all[0], all[1], all[3], all[4]});
  thaw::ShuffleSampler sampler(10, {.drop_last = true});
  CHECK(sampler.steps_per_epoch(4) == 2);
  CHECK(sampler.batch(2, 4) == all[3]);
}

TEST_CASE("a sampler is resized, saved and loaded") {
  thaw::ShuffleSampler sampler(10, {.seed = UINT64_MAX});
  sampler.next(3);
  sampler.reset(20);
  CHECK(sampler.next(7) == thaw::ShuffleSampler(20, {.seed = UINT64_MAX}).batch(3, 7));
  std::stringstream bytes;
  torch::save(sampler, bytes);
  thaw::ShuffleSampler loaded(20);
  torch::load(loaded, bytes);
  CHECK(loaded.next(20) == sampler.next(20));
  CHECK_FALSE(loaded.next(20));
}

TEST_CASE("a sampler refuses what is not a position or a batch") {
  thaw::ShuffleSampler sampler(10, {.drop_last = true});
  CHECK_FAILS(sampler.seek({.offset = 11}), "offset 11 is not a position in 10 examples");
  CHECK_FAILS(thaw::ShuffleSampler(10, {.start = {.epoch = -1}}), "epoch -1");
  CHECK_FAILS(sampler.next(0), "the batch size is 0");
  CHECK_FAILS(sampler.batch(-1, 2), "the step is -1");
  CHECK_FAILS(sampler.batch(0, 11), "10 examples make no batch of 11");
  CHECK_FALSE(thaw::ShuffleSampler(0).next(1));
}
