// Small random models, trained plainly and under a random mix of features, give the same numbers.
#include <catch2/generators/catch_generators_range.hpp>

#include <thaw/core/tree.h>
#include <thaw/freeze/cache.h>
#include <thaw/freeze/freezer.h>
#include <thaw/hooks/hooks.h>
#include <thaw/probe/probe.h>
#include <thaw/recompute/recompute.h>
#include <thaw/train/checkpoint.h>

#include "property/random_model.h"

namespace property_tests {

constexpr int64_t steps = 8;

/// What is turned on. A hook's edit and a probe's capture have plain counterparts in the model.
struct Features {
  explicit Features(Dice& dice, size_t blocks)
      : frozen(dice.below(blocks + 1)),
        thaw_step(dice.flip() ? 5 : steps),
        caches(dice.below(4) > 0),
        batch_misses(dice.flip()),
        recomputed(dice.flip() ? std::optional(dice.below(blocks)) : std::nullopt),
        recomputes_all(dice.below(4) == 0),
        edited(dice.below(2 * blocks)),
        edits_inside(dice.flip()),
        probed(dice.below(2 * blocks)),
        resume_step(static_cast<int64_t>(dice.below(2 * steps))) {}

  size_t frozen;
  int64_t thaw_step;
  bool caches;
  bool batch_misses;
  std::optional<size_t> recomputed;
  bool recomputes_all;
  size_t edited;  ///< In steps 2 and 3, if it is a block.
  bool edits_inside;
  size_t probed;  ///< If it is a block.
  int64_t resume_step;
};

std::string block_name(size_t block) { return "block" + std::to_string(block); }

bool edits_at(int64_t step) { return step == 2 || step == 3; }

Tensor batch_ids(int64_t step) { return (torch::arange(size) * 3 + step * 2) % (2 * size); }

Tensor examples() {
  torch::manual_seed(1);
  return torch::randn({2 * size, size, size}, torch::kFloat64);
}

/// The loss, the gradients and the buffers of a step.
void note_step(const Tensor& loss, const RandomModel& model, Tensors& record) {
  record.push_back(loss.detach());
  for (const auto& parameter : model->parameters()) {
    record.push_back(parameter.grad().defined() ? parameter.grad().clone() : torch::zeros({0}));
  }
  for (const auto& buffer : model->buffers()) record.push_back(buffer.clone());
}

std::vector<Tensor> distinct_parameters(const RandomModel& model) {
  std::vector<Tensor> distinct;
  for (const auto& parameter : model->parameters()) {
    const auto is_it = [&](const Tensor& other) { return other.is_same(parameter); };
    if (std::ranges::none_of(distinct, is_it)) distinct.push_back(parameter);
  }
  return distinct;
}

/// With libtorch alone.
Tensors train_plainly(uint64_t seed, const Features& features) {
  const Tensor data = examples();
  RandomModel model(seed);
  torch::optim::SGD optimizer(distinct_parameters(model),
                              torch::optim::SGDOptions(0.02).momentum(0.5));
  Tensors record;
  for (int64_t step = 0; step < steps; ++step) {
    for (size_t i = 0; i < features.frozen; ++i) {
      model->blocks[i]->train(step >= features.thaw_step);
      for (auto& parameter : model->blocks[i]->parameters()) {
        parameter.set_requires_grad(step >= features.thaw_step);
      }
    }
    if (features.edited < model->blocks.size()) {
      auto& block = model->blocks[features.edited];
      (features.edits_inside ? block->edits_inside : block->edits_output) = edits_at(step);
    }
    if (features.probed < model->blocks.size())
      model->blocks[features.probed]->keeps_outputs = true;
    optimizer.zero_grad();
    const Tensor loss = model(data.index({batch_ids(step)}));
    loss.backward();
    note_step(loss, model, record);
    if (features.probed < model->blocks.size()) {
      for (const auto& output : std::exchange(model->blocks[features.probed]->outputs, {})) {
        record.push_back(output);
      }
    }
    optimizer.step();
  }
  return record;
}

/// One life of a process, from the latest checkpoint to `end`.
void train_with_features(uint64_t seed, const Features& features,
                         const std::filesystem::path& folder, int64_t end, Tensors& record) {
  const Tensor data = examples();
  RandomModel model(seed);
  const size_t blocks = model->blocks.size();
  std::vector<thaw::FreezeRule> rules;
  rules.reserve(features.frozen);
  for (size_t i = 0; i < features.frozen; ++i)
    rules.emplace_back(block_name(i), features.thaw_step);
  thaw::Freezer freezer(model, thaw::FreezeSchedule::unfreeze_at(rules));
  torch::optim::SGD optimizer(distinct_parameters(model),
                              torch::optim::SGDOptions(0.02).momentum(0.5));
  thaw::FrozenCache cache(model, "block*", {.batch_misses = features.batch_misses});
  thaw::HookHandle recomputing;
  if (features.recomputed) {
    recomputing = thaw::recompute_modules(
        model, features.recomputes_all ? "block*" : block_name(*features.recomputed));
  }
  const thaw::Checkpointer checkpoints(folder, model, {.optimizer = &optimizer});

  for (auto step = checkpoints.resume().value_or(thaw::Progress()).step; step < end; ++step) {
    freezer.apply(step);
    thaw::HookHandle hook;
    if (features.edited < blocks && edits_at(step)) {
      hook = thaw::on_output(model,
                             block_name(features.edited) + (features.edits_inside ? ".linear" : ""),
                             [](const thaw::Call&, const Tensor& y) { return edit(y); });
    }
    std::optional<thaw::Probe> probe;
    if (features.probed < blocks) probe = thaw::probe(model, block_name(features.probed));
    optimizer.zero_grad();
    const Tensor ids = batch_ids(step);
    const auto forward = [&] { return model(data.index({ids})); };
    const Tensor loss = features.caches ? cache.run(ids, forward) : forward();
    hook.remove();
    loss.backward();
    note_step(loss, model, record);
    if (probe) {
      for (const auto& output : probe->calls(block_name(features.probed))) record.push_back(output);
    }
    optimizer.step();
  }
  checkpoints.save({.step = end});
}

TEST_CASE("any mix of features gives the plain losses, captures and gradients") {
  const thaw::testing::LogCapture quiet;
  const uint64_t seed = GENERATE(range(0, 120));
  CAPTURE(seed);
  Dice dice(seed + 1000);
  const Features features(dice, RandomModel(seed)->blocks.size());
  const Tensors expected = train_plainly(seed, features);

  const thaw::testing::TempDir folder;
  Tensors actual;
  if (features.resume_step < steps) {
    train_with_features(seed, features, folder.path(), features.resume_step, actual);
  }
  train_with_features(seed, features, folder.path(), steps, actual);
  REQUIRE(actual.size() == expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    const std::string difference = thaw::testing::difference(actual[i], expected[i], 1e-9);
    if (!difference.empty()) FAIL("record " << i << ": " << difference);
  }
}

TEST_CASE("a probe's gradient is that of a zero added to the module's output") {
  const uint64_t seed = GENERATE(range(0, 60));
  CAPTURE(seed);
  const Tensor x = examples().narrow(0, 0, size).requires_grad_();
  RandomModel plain(seed);
  const size_t block = seed % plain->blocks.size();
  plain->blocks[block]->adds_zeros = true;
  const Tensor loss = plain(x + 0);
  const Tensors expected = torch::autograd::grad({loss}, plain->blocks[block]->zeros);

  RandomModel model(seed);
  const auto recomputing =
      seed % 2 == 0 ? thaw::recompute_modules(model, "block*") : thaw::HookHandle();
  const auto probe = thaw::probe(model, block_name(block), {.gradients = true});
  model(x + 0).backward();
  const Tensors actual = probe.latest().gradients(block_name(block));
  REQUIRE(actual.size() == expected.size());
  for (size_t i = 0; i < actual.size(); ++i) CHECK_CLOSE(actual[i], expected[i], 1e-9);
}

}  // namespace property_tests
