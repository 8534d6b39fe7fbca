// thaw-finetune: trains a pretrained model for one of five tasks. It runs alone or under mpiexec.
// docs/finetune.md is its manual.
#include <iostream>

#include <torch/utils.h>

#include <thaw/core/autocast.h>
#include <thaw/core/device.h>
#include <thaw/core/log.h>
#include <thaw/ops/linear.h>
#include <thaw/parallel/data_parallel.h>
#include <thaw/random/state.h>
#include <thaw/train/clip.h>

#include "adapter.h"
#include "auto_schedule.h"
#include "best_epoch.h"
#include "curves.h"
#include "evaluation.h"
#include "export.h"
#include "format.h"
#include "interrupt.h"
#include "measure.h"
#include "meter.h"
#include "progress.h"
#include "resume.h"
#include "saver.h"

using namespace finetune;

namespace {

// A malformed name is a mistake in the flags, but parse_arguments knows nothing of libtorch.
c10::Device device_flag(const std::string& name) try {
  return thaw::parse_device(name);
} catch (const std::exception&) {
  throw Usage(2, "--device: \"" + name + "\" is not a device such as cpu, cuda or cuda:1");
}

/// Gives the model the gradient of the mean loss of all ranks' `rows`, and returns that of its own.
at::Tensor backpropagate(const Model& model, const Dataset& examples, const Rows& rows,
                         thaw::FrozenCache* cache, const thaw::parallel::DataParallel& parallel,
                         const Arguments& arguments) {
  const auto whole = static_cast<double>(examples.weight(rows));
  at::Tensor sum, latest;
  for (const Rows& part : in_parts(rows, arguments.rows_at_once())) {
    const Batch batch = examples.batch(part);
    if (batch.weight == 0) continue;
    // Only the last part's backward pass exchanges gradients.
    if (latest.defined()) std::exchange(latest, {}).backward();
    at::Tensor loss;
    {
      const thaw::AutocastScope autocast(batch.targets.device().type(),
                                         arguments.bf16 ? at::kBFloat16 : at::kFloat);
      const auto forward = [&] { return model.loss(batch.tokens, batch.targets); };
      loss = cache ? cache->run({part, batch.tokens.mask}, forward) : forward();
    }
    if (part.size() < rows.size()) loss = loss * (static_cast<double>(batch.weight) / whole);
    // A schedule may freeze everything for a while.
    if (loss.requires_grad()) latest = loss;
    sum = sum.defined() ? sum + loss.detach() : loss.detach();
  }
  parallel.backward(latest, whole);
  return sum;
}

int run(const Arguments& arguments, const thaw::Ranks& ranks) {
  thaw::set_log_sink([](thaw::LogLevel, std::string_view line) { say(line); });
  const thaw::DeviceScope device(own_device(ranks, device_flag(arguments.device)));
  torch::manual_seed(arguments.seed);
  // What a frozen layer gives an example then depends neither on its batch nor on the ranks.
  const thaw::ops::ExactRowsScope exact_rows;

  // The data and the model.
  const Anatomy anatomy =
      describe_model(base_of(arguments), arguments.table.task, arguments.max_length,
                     arguments.out.parent_path() / "exported-model");
  const Data data = load_data(arguments, anatomy);
  const auto batch_size = static_cast<size_t>(arguments.batch_size);
  thaw::ShuffleSampler sampler(data.train.size(),
                               {.seed = thaw::derive_seed(arguments.seed, "order")});
  const auto model = load_model(base_of(arguments), data.purpose);
  torch::nn::Module& module = model->module();
  if (model->has_trained_head() && !data.purpose.labels.empty()) {
    say("keeping the model's head, which has the same labels");
  }
  auto lora = add_adapter(arguments, anatomy, *model);
  const std::vector<at::Tensor> parameters = model->parameters();
  std::optional<BestEpoch> best;
  if (arguments.keeps_best) best.emplace(*model);

  // What trains when, and how fast.
  const Recipe recipe(arguments, anatomy, sampler.steps_per_epoch(batch_size));
  module.train();
  const std::unique_ptr<thaw::Freezer> schedule =
      recipe.is_automatic ? make_auto_freezer(*model, recipe, data, ranks) : recipe.freezer(*model);
  thaw::Freezer& freezer = *schedule;
  auto* const automatic = dynamic_cast<thaw::AutoFreezer*>(schedule.get());
  recipe.check_thaws(*model, freezer, data.validation.size() > 0);
  thaw::AdamW optimizer = recipe.optimizer(*model);
  thaw::LrScheduler rates(optimizer, recipe.rates, freezer);
  auto cache = recipe.cache(*model, freezer, arguments.cache_mb);

  // Where the run stands.
  const Settings settings = describe_run(arguments, recipe, data, *model, cache.has_value());
  check_same_settings(ranks, arguments, settings);
  const thaw::parallel::DataParallel parallel(ranks, module, {.freezer = &freezer});
  std::optional<RunFolder> out;
  if (ranks.rank() == 0) out.emplace(arguments, settings);
  if (ranks.max(out && out->is_finished())) {
    say("this run has already finished: see " + (arguments.out / out_name::metrics).string());
    return 0;
  }
  thaw::CheckpointOptions saved{.optimizer = &optimizer,
                                .freezer = &freezer,
                                .keep = 2,
                                .settings = settings,
                                .ranks = &ranks};
  if (best) saved.state.emplace("best", &*best);
  const thaw::Checkpointer checkpoints(checkpoints_in(arguments.out), module, saved);
  Saver saver(checkpoints, ranks, arguments.checkpoint_every);
  History history = saver.resume();
  const auto is_done = [&] {
    return history.steps() == recipe.steps || has_stalled(history, arguments.patience);
  };
  if (out && !is_done()) reserve_room(*out, *model, best.has_value(), recipe.steps, ranks.size());
  std::optional<Curves> curves;
  if (out) curves.emplace(arguments.out / out_name::curves, recipe, history);
  ranks.all_gather("");  // Where the others learn that rank 0 has refused.
  if (!freezer.groups().empty()) say(freezer.table());
  if (cache) say("keeping the outputs of the frozen layers for later epochs");

  catch_interrupts();
  Meter meter(history, recipe, arguments.checkpoint_every, ranks);
  ThawWatch thaws(automatic);
  const auto validate_now = [&] {
    auto& validations = history.validations;
    if (data.validation.size() == 0) return;
    if (!validations.empty() && validations.back().step == history.steps()) return;
    validations.push_back(
        validate(*model, data.validation, history.steps(), arguments.rows_at_once(), ranks));
    freezer.report(validations.back().loss);
    if (best) best->consider(history);
  };
  for (int64_t step = history.steps(); !is_done() && !ranks.max(interrupt_signal()); ++step) {
    meter.begin_step();
    freezer.apply(step);
    rates.apply(step);
    if (thaws.has_thawed()) cache = recipe.cache(*model, freezer, arguments.cache_mb);

    optimizer.zero_grad();
    const Rows rows = ranks.share(sampler.batch(step, batch_size));
    const at::Tensor loss =
        backpropagate(*model, data.train, rows, cache ? &*cache : nullptr, parallel, arguments);
    const int64_t weight = data.train.weight(rows);
    const at::Tensor norm = thaw::clip_gradient_norm(parameters, recipe.max_gradient_norm);
    optimizer.step();
    if (automatic) automatic->observe(loss, static_cast<double>(weight));

    // The rest needs the losses, which are read once in several steps.
    if (!meter.end_step(loss, weight, norm) || is_done()) continue;
    if (history.steps() % recipe.steps_per_epoch == 0) validate_now();
    if (curves) curves->follow(history);
    if (!is_done()) saver.save_if_due(history);
  }
  meter.read();
  if (out) out->release_for_checkpoint();
  if (!is_done()) return saver.stop(history);
  if (history.steps() < recipe.steps) say("stopping early: the validation has ceased to improve");

  // Only the weights matter from here on, in memory and in the last checkpoint.
  optimizer.zero_grad();
  optimizer.state().clear();
  if (const auto use = cache ? cache->stats() : thaw::FrozenCacheStats(); use.misses > 0) {
    say("the cache served " + grouped(use.hits) + " of " + counted(use.hits + use.misses, "row"));
  }
  cache.reset();
  return saver.finish(history, [&] {
    validate_now();
    if (best) best->restore();
    if (!out) return true;
    const auto results = evaluate(*model, anatomy, freezer, history, data, arguments);
    if (!results) return false;
    curves->finish(*results);
    out->publish(export_of(*results, *model, lora, anatomy, data, arguments));
    announce(*results, arguments);
    return true;
  });
}

}  // namespace

int main(int argc, char** argv) {
  survive_large_writes();
  std::unique_ptr<thaw::Ranks> ranks = std::make_unique<thaw::OneProcess>();
  try {
    ranks = join_ranks();
    if (ranks->rank() != 0) keep_quiet();
    return run(parse_arguments(argc, argv), *ranks);
  } catch (const Usage& usage) {
    if (usage.status == 0) {
      std::cout << usage.what();
    } else {
      report_failure(*ranks, usage.what());
    }
    return usage.status;
  } catch (const std::exception& error) {
    report_failure(*ranks, cause_of(error));
  }
  return 1;
}
