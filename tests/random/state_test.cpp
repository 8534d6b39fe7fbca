#include <thaw/random/state.h>

#include "support/testing.h"

TEST_CASE("the same numbers follow a restore, also after an odd count of normal draws") {
  const auto dtype = GENERATE(torch::kFloat, torch::kDouble);
  const auto count = GENERATE(1, 3, 17);
  torch::manual_seed(1);
  torch::randn({count}, dtype);
  const auto draw = [&] {
    return torch::cat({torch::randn({3}, dtype), torch::rand({20}, dtype)});
  };

  const auto saved = thaw::RngState::capture();
  const auto first = draw();
  CHECK(thaw::RngState::capture() != saved);
  saved.restore();
  CHECK(thaw::RngState::capture() == saved);
  CHECK_SAME(draw(), first);
  thaw::RngState::from_state_dict(saved.state_dict()).restore();
  CHECK_SAME(draw(), first);
}

TEST_CASE("a snapshot shares no memory with its state dict") {
  const auto saved = thaw::RngState::capture();
  const auto states = saved.state_dict();
  const auto loaded = thaw::RngState::from_state_dict(states);
  states.at("cpu").zero_();
  CHECK(saved == thaw::RngState::capture());
  CHECK(loaded == saved);
}

TEST_CASE("a state from a machine with other devices loads, and a broken one does not") {
  auto states = thaw::RngState::capture().state_dict();
  states.insert("cuda:99", torch::zeros({16}, torch::kByte));
  CHECK(thaw::RngState::from_state_dict(states) == thaw::RngState::capture());

  states.set("cpu", torch::zeros({7}, torch::kByte));
  CHECK_FAILS(thaw::RngState::from_state_dict(states), "\"cpu\" is not the state of a generator");
  CHECK_FAILS(thaw::RngState::from_state_dict({}), "\"cpu\" is missing");
}

TEST_CASE("a derived seed is the XXH64 of its seed, rank and name") {
  // printf 1234/3/dropout | xxh64sum
  CHECK(thaw::derive_seed(1234, "dropout", 3) == 0xba18e12d59ff9dad);
  CHECK(thaw::derive_seed(1234, "dropout") == 0xe7ffeb11f68f275f);
  CHECK(thaw::derive_seed(0, "") == 0xa6b99bfcd64cb4e0);
}

TEST_CASE("a snapshot covers the GPU", "[cuda]") {
  const auto device = thaw::testing::cuda_device();
  const auto saved = thaw::RngState::capture();
  const auto first = torch::randn({5}, device);
  CHECK(saved.state_dict().contains(device.str()));
  saved.restore();
  CHECK_SAME(torch::randn({5}, device), first);
}
