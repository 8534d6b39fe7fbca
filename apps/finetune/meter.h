// Each step's loss, from the device into the History and onto the screen.
#pragma once

#include <chrono>
#include <optional>
#include <vector>

#include <ATen/core/Tensor.h>

#include <thaw/train/ranks.h>

#include "progress.h"
#include "recipe.h"
#include "report/results.h"

namespace finetune {

/// A step that read a value would wait for the device, so the values of several are read at once.
/// All processes make the same calls.
class Meter {
 public:
  static constexpr int64_t steps_between_reads = 10;

  Meter(History& history, const Recipe& recipe, std::optional<int64_t> checkpoint_every,
        const thaw::Ranks& ranks);

  void begin_step() { start_ = Clock::now(); }
  /// `loss` is this rank's mean over `weight`, and undefined if that is 0. Returns whether the
  /// history now has every step, which it does after each epoch, at each multiple of
  /// steps_between_reads or of `checkpoint_every`, and at the end.
  bool end_step(const at::Tensor& loss, int64_t weight, const at::Tensor& gradient_norm);

  /// Gives the history every step. One whose gradient was not finite is an error.
  void read();

 private:
  using Clock = std::chrono::steady_clock;

  History& history_;
  const Recipe& recipe_;
  int64_t checkpoint_every_;
  const thaw::Ranks& ranks_;
  Progress progress_;
  Clock::time_point start_;
  bool has_read_ = false;
  // Of the steps that the history lacks: a loss and a norm for each, and a weight.
  std::vector<at::Tensor> values_;
  std::vector<int64_t> weights_;
};

}  // namespace finetune
