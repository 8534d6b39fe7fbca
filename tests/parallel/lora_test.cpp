#include "exported/support.h"
#include "parallel/launch.h"

namespace {

/// Each rank draws another adapter, and the lower block's thaws late.
thaw::StateDict train_adapter(const thaw::Ranks& ranks) {
  torch::manual_seed(0);
  const thaw::StateDict batch = thaw::testing::tagger_inputs();
  thaw::ExportedModel model = thaw::testing::load_tagger();
  model->eval();
  torch::manual_seed(ranks.rank());
  const thaw::Lora lora = thaw::add_lora(model, "blocks", {.modules_to_save = "head"});
  thaw::Freezer freezer(model, thaw::FreezeSchedule::unfreeze_at({{"blocks.0", 2}}));
  const thaw::parallel::DataParallel parallel(ranks, model, {.freezer = &freezer});
  torch::optim::SGD optimizer(lora.parameters(), 0.1);
  for (int64_t step = 0; step < 4; ++step) {
    freezer.apply(step);
    optimizer.zero_grad();
    const auto rows = torch::tensor(ranks.share(std::vector<int64_t>{0, 1, 2, 3}));
    thaw::StateDict own;
    for (const auto& [name, tensor] : batch) own.insert(name, tensor.index({rows}));
    thaw::testing::loss_of(model, own).backward();
    parallel.average_gradients(own.at("attention_mask").sum().item<double>());
    optimizer.step();
  }
  return thaw::state_dict(model);
}

}  // namespace

TEST_CASE("an adapter trains on several ranks as on one", "[.all-ranks]") {
  const auto together = train_adapter(thaw::testing::shared_world());
  CHECK(together.at("blocks.0.qkv.lora_B").any().item<bool>());
  thaw::testing::check_all_close(together, train_adapter(thaw::OneProcess()), 1e-5);
}
