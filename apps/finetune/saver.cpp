#include "saver.h"

#include <algorithm>
#include <cmath>
#include <thread>

#include <ATen/ops/tensor.h>
#include <nlohmann/json.hpp>

#include "format.h"
#include "interrupt.h"
#include "progress.h"

namespace finetune {

namespace {

using Json = nlohmann::ordered_json;

std::string write_validations(const std::vector<Validation>& validations) {
  Json list = Json::array();
  for (const auto& [step, loss, metrics] : validations) {
    list.push_back({{"step", step}, {"loss", loss}, {"metrics", metrics}});
  }
  return list.dump();
}

std::vector<Validation> read_validations(const std::string& text) {
  // JSON writes what is not finite as null.
  const auto number = [](const Json& value) { return value.is_null() ? NAN : value.get<double>(); };
  std::vector<Validation> validations;
  for (const Json& each : Json::parse(text)) {
    auto& metrics =
        validations.emplace_back(Validation{each.at("step"), number(each.at("loss"))}).metrics;
    // The first release measured nothing else.
    if (each.contains("accuracy")) metrics.emplace_back("accuracy", each["accuracy"]);
    for (const Json& metric : each.value("metrics", Json::array())) {
      metrics.emplace_back(metric.at(0), number(metric.at(1)));
    }
  }
  return validations;
}

}  // namespace

History Saver::resume() {
  const auto saved = checkpoints_.resume();
  if (!saved) return {};
  say("resuming at step " + std::to_string(saved->step));
  saved_steps_ = saved->step;
  const auto& losses = saved->tensors.at("losses");
  const auto* first = losses.data_ptr<float>();
  return {.losses = std::vector<float>(first, first + losses.numel()),
          .validations = read_validations(saved->texts.at("validations")),
          .train_seconds = saved->numbers.at("train_seconds")};
}

void Saver::save_if_due(const History& history) {
  const bool is_due = every_ ? *every_ > 0 && history.steps() % *every_ == 0
                             : ranks_.max(ranks_.rank() == 0 && Clock::now() >= due_) != 0;
  if (is_due) try_save(history);
}

bool Saver::try_save(const History& history) {
  if (history.steps() == saved_steps_) return true;
  const auto start = Clock::now();
  try {
    checkpoints_.save({.step = history.steps(),
                       .numbers = {{"train_seconds", history.train_seconds}},
                       .texts = {{"validations", write_validations(history.validations)}},
                       .tensors = {{"losses", at::tensor(history.losses)}}});
    saved_steps_ = history.steps();
  } catch (const std::exception& error) {
    say("warning: no checkpoint at step " + std::to_string(history.steps()) + ": " +
        cause_of(error));
  }
  // A large model on a slow disk spends at most a twentieth of its time on this.
  due_ = Clock::now() + std::max(interval_, 20 * (Clock::now() - start));
  return history.steps() == saved_steps_;
}

int Saver::stop(const History& history) {
  if (!try_save(history)) {
    throw std::runtime_error("interrupted, and the checkpoint could not be saved");
  }
  say("interrupted: saved step " + grouped(history.steps()) +
      "; run again with --resume to continue");
  return 128 + ranks_.max(interrupt_signal());
}

int Saver::finish(const History& history, const std::function<bool()>& conclude) {
  try_save(history);
  while (true) {
    bool is_done = false;
    std::string failure;
    try {
      is_done = conclude();
    } catch (const std::exception& error) {
      failure = cause_of(error);
    }
    failure = std::ranges::max(ranks_.all_gather(failure));
    if (failure.empty()) return ranks_.max(!is_done) ? stop(history) : 0;
    if (try_save(history)) {
      throw std::runtime_error(
          failure +
          "\nThe trained weights are in a checkpoint: --resume finishes without training.");
    }
    if (ranks_.max(interrupted() || (ranks_.rank() == 0 && !is_terminal())))
      throw std::runtime_error(failure);
    say("nothing could be saved: " + failure + " Trying again in 10 s; Ctrl-C gives up.");
    std::this_thread::sleep_for(std::chrono::seconds(10));
  }
}

}  // namespace finetune
