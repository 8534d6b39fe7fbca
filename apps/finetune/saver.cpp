#include "saver.h"

#include "progress.h"
#include "resume.h"

namespace finetune {

Saver::Saver(const thaw::Checkpointer& checkpoints, const thaw::Ranks& ranks,
             std::optional<int64_t> every, Clock::duration interval)
    : checkpoints_(checkpoints), ranks_(ranks), every_(every), interval_(interval) {}

History Saver::resume() {
  const auto saved = checkpoints_.resume();
  if (!saved) return {};
  say("resuming at step " + std::to_string(saved->step));
  saved_steps_ = saved->step;
  return to_history(*saved);
}

void Saver::save_if_due(const History& history) {
  const bool is_due = every_ ? *every_ > 0 && history.steps() % *every_ == 0
                             : ranks_.max(ranks_.rank() == 0 && Clock::now() >= due_) != 0;
  if (is_due) secure(history);
}

bool Saver::secure(const History& history) {
  if (history.steps() == saved_steps_) return true;
  const auto start = Clock::now();
  try {
    checkpoints_.save(to_progress(history));
    saved_steps_ = history.steps();
  } catch (const std::exception& error) {
    say("warning: no checkpoint at step " + std::to_string(history.steps()) + ": " +
        cause_of(error));
  }
  // A large model on a slow disk spends at most a twentieth of its time on this.
  due_ = Clock::now() + std::max(interval_, 20 * (Clock::now() - start));
  return history.steps() == saved_steps_;
}

}  // namespace finetune
