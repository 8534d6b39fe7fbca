// thaw-finetune: trains a text classifier from a pretrained encoder, thawing it from the top down.
// docs/finetune.md is its manual.
#include <chrono>
#include <cmath>
#include <cstdlib>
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

using namespace finetune;

namespace {

// A malformed name is a mistake in the flags, but parse_arguments knows nothing of libtorch.
c10::Device device_flag(const std::string& name) try {
  return thaw::parse_device(name);
} catch (const std::exception&) {
  std::cerr << "--device: \"" << name << "\" is not a device such as cpu, cuda or cuda:1\n";
  std::exit(2);
}

}  // namespace

int main(int argc, char** argv) try {
  const Arguments arguments = parse_arguments(argc, argv);
  thaw::set_log_sink([](thaw::LogLevel, std::string_view line) { say(line); });
  const thaw::DeviceScope device(device_flag(arguments.device));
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
  const RunFolder out(arguments, settings);
  if (std::filesystem::exists(out.metrics())) {
    say("this run has already finished: see " + out.metrics().string());
    return 0;
  }
  const thaw::Checkpointer checkpoints(
      out.checkpoints(), model,
      {.optimizer = &optimizer, .freezer = &freezer, .keep = 2, .settings = settings});
  History history;
  if (const auto saved = checkpoints.resume()) {
    history = to_history(*saved);
    say("resuming at step " + std::to_string(saved->step));
  }
  if (!freezer.groups().empty()) say(freezer.table());
  if (cache) say("keeping the outputs of the frozen layers for later epochs");

  catch_interrupts();
  Progress progress(recipe.steps);
  for (int64_t step = history.steps(); step < recipe.steps && !interrupted(); ++step) {
    const auto start = std::chrono::steady_clock::now();
    freezer.apply(step);
    rates.apply(step);

    const auto rows = sampler.batch(step, batch_size);
    const Batch batch = data.train.batch(rows);
    at::Tensor loss;
    {
      const thaw::AutocastScope autocast(batch.labels.device().type(),
                                         arguments.bf16 ? at::kBFloat16 : at::kFloat);
      const auto forward = [&] { return model->loss(batch.input, batch.labels); };
      loss = cache ? cache->run({rows, batch.input.attention_mask}, forward) : forward();
    }
    optimizer.zero_grad();
    if (loss.requires_grad()) loss.backward();  // A schedule may freeze everything for a while.
    const double norm =
        torch::nn::utils::clip_grad_norm_(model->parameters(), recipe.max_gradient_norm);
    if (!std::isfinite(norm)) {
      throw std::runtime_error("training diverged at step " + std::to_string(step) +
                               "; try a lower --learning-rate");
    }
    optimizer.step();

    history.losses.push_back(loss.item<float>());
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    history.train_seconds += elapsed.count();
    const int64_t done = step + 1;
    progress.update(done, history.losses.back(), elapsed.count());

    if (data.validation.size() > 0 &&
        (done % recipe.steps_per_epoch == 0 || done == recipe.steps)) {
      history.validations.push_back(validate(model, data.validation, done, batch_size));
      freezer.report(history.validations.back().loss);
    }
    if (arguments.checkpoint_every > 0 && done % arguments.checkpoint_every == 0) {
      checkpoints.save(to_progress(history));
    }
  }

  const auto results = evaluate(model, freezer, history, data, arguments);
  if (!results) {
    const auto saved = checkpoints.save(to_progress(history));
    say("interrupted: saved " + saved.string() + "; run again with --resume to continue");
    return 128 + interrupt_signal();
  }

  model->head->set_temperature(results->temperature);
  thaw::text::save_classifier(out.model(), model);
  data.train.tokenizer->save(out.model());
  write_file(out.report(), report_html(*results));
  write_file(out.metrics(), metrics_json(*results));
  say("test accuracy " + percent(results->test_accuracy, 2) + " after " +
      counted(history.steps(), "step") + " in " + duration(history.train_seconds));
  say("wrote model/, metrics.json and report.html to " + arguments.out.string());
  return 0;
} catch (const c10::Error& error) {
  std::cerr << "thaw-finetune: " << error.what_without_backtrace() << '\n';
  return 1;
} catch (const std::exception& error) {
  std::cerr << "thaw-finetune: " << error.what() << '\n';
  return 1;
}
