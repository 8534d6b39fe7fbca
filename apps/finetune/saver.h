// When a run saves a checkpoint, and what it does if it cannot.
#pragma once

#include <chrono>
#include <functional>
#include <optional>

#include <thaw/train/checkpoint.h>

#include "ranks.h"
#include "report/results.h"

namespace finetune {

/// All processes make the same calls.
class Saver {
 public:
  using Clock = std::chrono::steady_clock;

  /// Saves every so many steps, never if that is 0, and by default after each `interval`.
  Saver(const thaw::Checkpointer& checkpoints, const thaw::Ranks& ranks,
        std::optional<int64_t> every, Clock::duration interval = std::chrono::minutes(1))
      : checkpoints_(checkpoints), ranks_(ranks), every_(every), interval_(interval) {}

  /// Empty for a new run.
  History resume();

  /// Between steps. A failure is only reported: the work is still in memory.
  void save_if_due(const History& history);

  /// Saves a run that a signal has stopped. Returns the exit status.
  int stop(const History& history);

  /// Saves a checkpoint, and then has every process call `conclude`, which returns false if it was
  /// interrupted. If that fails and there is no checkpoint either, a run on a terminal waits for
  /// the user to make room. Returns the exit status.
  int finish(const History& history, const std::function<bool()>& conclude);

 private:
  /// Whether a checkpoint now holds `history`. If none does, the cause has been printed.
  bool try_save(const History& history);

  const thaw::Checkpointer& checkpoints_;
  const thaw::Ranks& ranks_;
  std::optional<int64_t> every_;
  Clock::duration interval_;
  Clock::time_point due_ = Clock::now() + interval_;
  int64_t saved_steps_ = -1;
};

}  // namespace finetune
