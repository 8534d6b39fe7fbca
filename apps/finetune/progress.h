// What the user sees during training: a bar on a terminal, plain lines anywhere else.
#pragma once

#include <chrono>
#include <cstdint>
#include <span>
#include <string_view>

namespace finetune {

/// Whether stdout is one.
bool is_terminal();

/// Prints a line to stdout, above the bar if one is showing. Control characters are escaped.
void say(std::string_view line);
/// From now on this process prints nothing to stdout.
void keep_quiet();

class Progress {
 public:
  explicit Progress(int64_t total_steps) : total_steps_(total_steps) {}

  /// Shows that `steps_done` steps are behind, the last of which took `seconds`. `losses` are those
  /// that are known of them, from the first on.
  void update(int64_t steps_done, std::span<const float> losses, double seconds);

 private:
  int64_t total_steps_;
  int64_t updates_ = 0;
  // An average over recent steps: they get slower as layers thaw.
  double step_seconds_ = 0;
  std::chrono::steady_clock::time_point last_shown_;
};

}  // namespace finetune
