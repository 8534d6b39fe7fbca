#include "auto_schedule.h"

#include <algorithm>
#include <utility>

#include <ATen/ops/cat.h>

namespace finetune {

namespace {

/// The loss of the best answer that ignores the text, from a fixed sample of the examples.
double baseline_loss(const Data& data) {
  // Scores are standardised for training.
  if (data.purpose.task == TaskKind::regress) return 1;
  std::vector<at::Tensor> targets;
  for (const Rows& rows : data.train.pass(256, 4096)) {
    const at::Tensor batch = data.train.batch(rows).targets;
    targets.push_back(batch.is_floating_point() ? batch : batch.flatten());
  }
  // A sample may hold one label only. Everything then thaws, which is safe.
  return std::max(thaw::label_entropy(at::cat(targets)), 1e-6);
}

}  // namespace

std::unique_ptr<thaw::AutoFreezer> make_auto_freezer(const Model& model, const Recipe& recipe,
                                                     const Data& data, const thaw::Ranks& ranks) {
  std::string layers;
  for (const auto& part : recipe.anatomy.beside_embeddings) layers += part + ", ";
  layers += recipe.anatomy.layers;
  return std::make_unique<thaw::AutoFreezer>(
      model.module(), layers,
      thaw::AutoFreezeOptions{.rates = recipe.rates,
                              .baseline_loss = baseline_loss(data),
                              .overrides = recipe.freezing,
                              .ranks = &ranks});
}

std::vector<Decision> list_decisions(const thaw::Freezer& freezer) {
  std::vector<Decision> decisions;
  if (const auto* automatic = dynamic_cast<const thaw::AutoFreezer*>(&freezer)) {
    for (const auto& each : automatic->decisions()) {
      decisions.push_back({each.step, each.from_validation ? "validation" : "training", each.loss,
                           each.limit, each.layers_after, each.layers, each.text()});
    }
  }
  return decisions;
}

bool ThawWatch::has_thawed() {
  if (freezer_ == nullptr || freezer_->decisions().empty()) return false;
  const auto& decisions = freezer_->decisions();
  const int64_t thawed = decisions.back().layers_after - decisions.front().layers_before;
  return std::exchange(thawed_, thawed) != thawed;
}

}  // namespace finetune
