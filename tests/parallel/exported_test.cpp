#include "exported/support.h"
#include "parallel/counting_ranks.h"

namespace {

/// The lower block thaws late. With `adapts`, each rank draws another adapter.
thaw::StateDict train_tagger(const thaw::Ranks& ranks, bool adapts, bool overlaps) {
  const thaw::testing::LogCapture quiet;
  torch::manual_seed(0);
  const thaw::StateDict batch = thaw::testing::tagger_inputs();
  thaw::ExportedModel model = thaw::testing::load_tagger();
  model->eval();
  torch::manual_seed(ranks.rank());
  std::optional<thaw::Lora> lora;
  if (adapts) lora = thaw::add_lora(model, "blocks", {.modules_to_save = "head"});
  thaw::Freezer freezer(
      model, thaw::FreezeSchedule::unfreeze_at({{adapts ? "blocks.0" : "embed, blocks.0", 2}}));
  const thaw::HookHandle recomputing = thaw::recompute_modules(model, "blocks.1");
  const thaw::parallel::DataParallel parallel(ranks, model, {.freezer = &freezer});
  torch::optim::SGD optimizer(adapts ? lora->parameters() : model->parameters(), 0.1);
  for (int64_t step = 0; step < 4; ++step) {
    freezer.apply(step);
    optimizer.zero_grad();
    const auto rows = torch::tensor(ranks.share(std::vector<int64_t>{0, 1, 2, 3}));
    thaw::StateDict own;
    for (const auto& [name, tensor] : batch) own.insert(name, tensor.index({rows}));
    const torch::Tensor loss = thaw::testing::loss_of(model, own);
    const auto tokens = own.at("attention_mask").sum().item<double>();
    if (overlaps) {
      parallel.backward(loss, tokens);
    } else {
      loss.backward();
      parallel.average_gradients(tokens);
    }
    optimizer.step();
  }
  return thaw::state_dict(model);
}

}  // namespace

TEST_CASE("an exported model, or its adapter, trains on several ranks as on one", "[.all-ranks]") {
  const bool adapts = GENERATE(false, true);
  const auto together = train_tagger(thaw::testing::CountingRanks(), adapts, GENERATE(false, true));
  if (adapts) CHECK(together.at("blocks.0.qkv.lora_B").any().item<bool>());
  thaw::testing::check_all_close(together, train_tagger(thaw::OneProcess(), adapts, false), 1e-5);
}
