// thaw-finetune: trains a text classifier from a pretrained encoder, thawing it from the top down.
// It runs alone or under mpiexec. docs/finetune.md is its manual.
#include <chrono>
#include <cmath>
#include <iostream>

#include <torch/nn/utils/clip_grad.h>
#include <torch/utils.h>

#include <thaw/core/autocast.h>
#include <thaw/core/device.h>
#include <thaw/core/log.h>
#include <thaw/random/state.h>

#include "evaluation.h"
#include "format.h"
#include "interrupt.h"
#include "progress.h"
#include "resume.h"
#include "team.h"

using namespace finetune;

namespace {

// A malformed name is a mistake in the flags, but parse_arguments knows nothing of libtorch.
c10::Device device_flag(const std::string& name) try {
  return thaw::parse_device(name);
} catch (const std::exception&) {
  throw Usage(2, "--device: \"" + name + "\" is not a device such as cpu, cuda or cuda:1");
}

int run(const Arguments& arguments, Team& team) {
  thaw::set_log_sink([](thaw::LogLevel, std::string_view line) { say(line); });
  const thaw::DeviceScope device(team.own_device(device_flag(arguments.device)));
  torch::manual_seed(arguments.seed);

  // The data and the model.
  const auto config = thaw::text::load_encoder_config(arguments.model);
  const Data data = load_data(arguments, config);
  const auto batch_size = static_cast<size_t>(arguments.batch_size);
  thaw::ShuffleSampler sampler(data.train.size(),
                               {.seed = thaw::derive_seed(arguments.seed, "order")});
  const auto encoder = initial_encoder(arguments);
  thaw::text::SequenceClassifier model(encoder,
                                       thaw::text::SequenceClassifierOptions{data.label_names});

  // What trains when, and how fast.
  const Recipe recipe(arguments, config, sampler.steps_per_epoch(batch_size));
  model->train();
  thaw::Freezer freezer(model, recipe.freezing);
  recipe.check_thaws(model, freezer, data.validation.size() > 0);
  thaw::AdamW optimizer = recipe.optimizer(model);
  thaw::LrScheduler rates(optimizer, recipe.rates, freezer);
  auto cache = recipe.cache(model, freezer, arguments.cache_mb);

  // Where the run stands.
  const Settings settings = describe_run(arguments, recipe, data, encoder, cache.has_value());
  team.connect(arguments, settings, model, freezer);
  const auto out = team.leads() ? RunFolder(arguments, settings) : RunFolder(arguments.out);
  if (team.max(team.leads() && std::filesystem::exists(out.metrics()))) {
    say("this run has already finished: see " + out.metrics().string());
    return 0;
  }
  const thaw::Checkpointer checkpoints(out.checkpoints(), model,
                                       {.optimizer = &optimizer,
                                        .freezer = &freezer,
                                        .keep = 2,
                                        .settings = settings,
                                        .ranks = &team});
  History history;
  if (const auto saved = checkpoints.resume()) {
    history = to_history(*saved);
    say("resuming at step " + std::to_string(saved->step));
  }
  if (!freezer.groups().empty()) say(freezer.table());
  if (cache) say("keeping the outputs of the frozen layers for later epochs");

  catch_interrupts();
  Progress progress(recipe.steps);
  for (int64_t step = history.steps(); step < recipe.steps; ++step) {
    if (team.max(interrupt_signal())) break;
    const auto start = std::chrono::steady_clock::now();
    freezer.apply(step);
    rates.apply(step);

    optimizer.zero_grad();
    const auto rows = team.share(sampler.batch(step, batch_size));
    at::Tensor loss;
    if (!rows.empty()) {
      const Batch batch = data.train.batch(rows);
      const thaw::AutocastScope autocast(batch.labels.device().type(),
                                         arguments.bf16 ? at::kBFloat16 : at::kFloat);
      const auto forward = [&] { return model->loss(batch.input, batch.labels); };
      loss = cache ? cache->run({rows, batch.input.attention_mask}, forward) : forward();
    }
    // A schedule may freeze everything for a while.
    if (loss.defined() && loss.requires_grad()) loss.backward();
    team.average_gradients(rows.size());
    const double norm =
        torch::nn::utils::clip_grad_norm_(model->parameters(), recipe.max_gradient_norm);
    if (!std::isfinite(norm)) {
      throw std::runtime_error("training diverged at step " + std::to_string(step) +
                               "; try a lower --learning-rate");
    }
    optimizer.step();

    const double own_loss = loss.defined() ? loss.item<double>() : 0;
    history.losses.push_back(static_cast<float>(team.mean(own_loss, rows.size())));
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    history.train_seconds += elapsed.count();
    const int64_t done = step + 1;
    progress.update(done, history.losses.back(), elapsed.count());

    if (data.validation.size() > 0 &&
        (done % recipe.steps_per_epoch == 0 || done == recipe.steps)) {
      history.validations.push_back(validate(model, data.validation, done, batch_size, team));
      freezer.report(history.validations.back().loss);
    }
    if (arguments.checkpoint_every > 0 && done % arguments.checkpoint_every == 0) {
      checkpoints.save(to_progress(history));
    }
  }

  std::optional<Results> results;
  if (team.leads() && history.steps() == recipe.steps) {
    results = evaluate(model, freezer, history, data, arguments);
  }
  if (!team.max(results.has_value())) {
    const auto saved = checkpoints.save(to_progress(history));
    say("interrupted: saved " + saved.string() + "; run again with --resume to continue");
    return 128 + team.max(interrupt_signal());
  }
  if (!results) return 0;

  model->head->set_temperature(results->temperature);
  thaw::text::save_classifier(out.model(), model);
  data.train.tokenizer->save(out.model());
  write_file(out.report(), report_html(*results));
  write_file(out.metrics(), metrics_json(*results));
  say("test accuracy " + percent(results->test_accuracy, 2) + " after " +
      counted(history.steps(), "step") + " in " + duration(history.train_seconds));
  say("wrote model/, metrics.json and report.html to " + arguments.out.string());
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  auto team = std::make_unique<Team>();
  try {
    team = join_team();
    if (!team->leads()) keep_quiet();
    return run(parse_arguments(argc, argv), *team);
  } catch (const Usage& usage) {
    if (usage.status == 0) {
      std::cout << usage.what();
    } else {
      team->report_failure(usage.what());
    }
    return usage.status;
  } catch (const c10::Error& error) {
    team->report_failure(error.what_without_backtrace());
  } catch (const std::exception& error) {
    team->report_failure(error.what());
  }
  return 1;
}
