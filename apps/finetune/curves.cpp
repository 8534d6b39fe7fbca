#include "curves.h"

namespace finetune {

Curves::Curves(const std::filesystem::path& folder, const Recipe& recipe, const History& history)
    : log_(folder, {.rank = 0}), recipe_(recipe) {
  log_.discard_from(history.steps() + 1);
  follow(history);
}

// Of each kind, the tag that is added last tells how far the log has come.
void Curves::follow(const History& history) {
  for (int64_t step = log_.last_step("train/loss").value_or(0); step < history.steps(); ++step) {
    log_.add("train/learning_rate", step + 1, recipe_.learning_rate * recipe_.rates.factor(step));
    log_.add("train/loss", step + 1, history.losses[step]);
  }
  const int64_t validated = log_.last_step("validation/loss").value_or(0);
  for (const auto& validation : history.validations) {
    if (validation.step <= validated) continue;
    for (const auto& [name, value] : validation.metrics) {
      if (name != "loss") log_.add("validation/" + name, validation.step, value);
    }
    log_.add("validation/loss", validation.step, validation.loss);
  }
}

void Curves::finish(const Results& results) {
  follow(results.history);
  if (results.test_examples == 0) return;
  const int64_t step = results.history.steps();
  for (const auto& [name, value] : results.scores.metrics) log_.add("test/" + name, step, value);
  if (!results.temperature) return;
  log_.add("test/ece_before", step, results.uncalibrated.ece);
  log_.add("test/ece_after", step, results.calibrated.ece);
}

}  // namespace finetune
