// Checkpoints that leave out frozen weights, on several ranks.
#include <thaw/adapt/lora.h>
#include <thaw/train/checkpoint.h>

#include "parallel/launch.h"

TEST_CASE("every rank gets the frozen weights that checkpoints share", "[.all-ranks]") {
  const auto& world = thaw::testing::shared_world();
  const thaw::testing::TempDir dir;
  torch::manual_seed(0);
  torch::nn::Linear model(128, 128);
  const auto weight = model->weight.requires_grad_(false).clone();
  const thaw::Checkpointer checkpoints(world.all_gather(dir.path().string()).front(), model,
                                       {.keep = 2, .ranks = &world});
  std::filesystem::path last;
  for (const int64_t step : {1, 2, 3}) last = checkpoints.save({.step = step});
  CHECK(std::filesystem::hard_link_count(last / "frozen.model.1.safetensors") == 2);

  model->weight.fill_(world.rank());
  CHECK(checkpoints.resume().value().step == 3);
  CHECK_SAME(model->weight, weight);
}

TEST_CASE("another base on one rank stops the resume on all", "[.all-ranks]") {
  const auto& world = thaw::testing::shared_world();
  const thaw::testing::TempDir dir;
  torch::manual_seed(0);
  const torch::nn::Sequential model(torch::nn::Linear(4, 4));
  const auto lora = thaw::add_lora(model, "0", {.rank = 1});
  const thaw::Checkpointer checkpoints(world.all_gather(dir.path().string()).front(), model,
                                       {.ranks = &world});
  checkpoints.save({});

  const auto update = lora.parameters().front().detach().fill_(7);
  if (world.rank() == world.size() - 1) model->named_parameters()["0.bias"].add_(1);
  CHECK_FAILS(checkpoints.resume(), "trained on another base");
  CHECK(update.eq(7).all().item<bool>());
}
