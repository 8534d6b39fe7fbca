#include "progress.h"

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <numeric>

#include <indicators/progress_bar.hpp>
#include <unistd.h>

#include "core/messages.h"
#include "format.h"

namespace finetune {

namespace {

constexpr std::string_view erase_line = "\r\x1B[K";

// The bar's own estimate of the time left assumes equal steps and a start from zero.
void draw_bar(int64_t done, int64_t total, std::string status) {
  namespace option = indicators::option;
  const size_t reported = indicators::terminal_width();
  const size_t columns = std::max<size_t>(reported > 0 ? reported : 80, 20);
  status.resize(std::min(status.size(), columns - 12));  // A line that wraps cannot be redrawn.
  indicators::ProgressBar bar(option::BarWidth(std::min<size_t>(30, columns - status.size() - 5)),
                              option::MaxProgress(static_cast<size_t>(total)),
                              option::PostfixText(status));
  std::cout << erase_line;
  bar.set_progress(static_cast<size_t>(done));
}

}  // namespace

bool is_terminal() {
  const char* kind = std::getenv("TERM");
  return isatty(STDOUT_FILENO) == 1 && (kind == nullptr || std::string_view(kind) != "dumb");
}

void say(std::string_view line) {
  std::cout << (is_terminal() ? erase_line : "") << thaw::detail::printable(line, "\n") << '\n'
            << std::flush;
}

void keep_quiet() { std::cout.setstate(std::ios::badbit); }

void Progress::update(int64_t steps_done, std::span<const float> losses, double seconds) {
  using namespace std::chrono_literals;
  const double weight = 1.0 / static_cast<double>(std::min<int64_t>(++updates_, 20));
  step_seconds_ += weight * (seconds - step_seconds_);

  const auto now = std::chrono::steady_clock::now();
  const bool terminal = is_terminal(), finished = steps_done == total_steps_;
  if (updates_ > 1 && !finished && now - last_shown_ < (terminal ? 100ms : 10s)) return;
  last_shown_ = now;

  const auto recent = losses.last(std::min<size_t>(losses.size(), 20));
  const double loss =
      std::accumulate(recent.begin(), recent.end(), 0.0) / static_cast<double>(recent.size());
  auto status = "step " + std::to_string(steps_done) + "/" + std::to_string(total_steps_) +
                ", loss " + fixed(loss, 3);
  if (!finished) {
    status +=
        ", " + duration(step_seconds_ * static_cast<double>(total_steps_ - steps_done)) + " left";
  }
  if (terminal) {
    draw_bar(steps_done, total_steps_, status);
  } else {
    say(status);
  }
}

}  // namespace finetune
