#include "output.h"

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <system_error>
#include <utility>

#include <indicators/progress_bar.hpp>
#include <sys/ioctl.h>
#include <unistd.h>

#include "core/messages.h"
#include "format.h"

namespace finetune::predict {

namespace {

bool is_watched() {
  const char* kind = std::getenv("TERM");
  return isatty(STDERR_FILENO) == 1 && (kind == nullptr || std::string_view(kind) != "dumb");
}

// indicators asks stdout, which here is mostly a file.
size_t terminal_columns() {
  winsize size{};
  const bool is_known = ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0;
  return is_known ? std::max<size_t>(size.ws_col, 20) : 80;
}

}  // namespace

void tell(std::string_view line) {
  std::cerr << "thaw-predict: " + thaw::detail::printable(line, "\n") + "\n";
}

Output::Output(bool reads_stdin)
    : shows_progress_(is_watched() && (!reads_stdin || isatty(STDIN_FILENO) != 1)) {}

double Output::seconds() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
}

void Output::erase_progress() {
  if (std::exchange(is_showing_, false)) std::cerr << "\r\x1B[K";
}

void Output::write(const std::vector<Prediction>& predictions) {
  std::string lines;
  for (const Prediction& each : predictions) {
    lines += each.dump(-1, ' ', false, Prediction::error_handler_t::replace) + "\n";
    truncated_ += each.contains("truncated") ? 1 : 0;
  }
  rows_ += std::ssize(predictions);
  erase_progress();
  if (std::fwrite(lines.data(), 1, lines.size(), stdout) != lines.size() ||
      std::fflush(stdout) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot write the predictions");
  }
}

void Output::show_progress(std::optional<double> share) {
  if (!shows_progress_) return;
  std::string status = counted(rows_, "row") + ", " +
                       grouped(std::llround(static_cast<double>(rows_) / seconds())) + " a second";
  if (share > 0) status += ", " + duration(seconds() * (1 - *share) / *share) + " left";
  const size_t columns = terminal_columns();
  status.resize(std::min(status.size(), columns - 12));  // A line that wraps cannot be redrawn.
  erase_progress();
  is_showing_ = true;
  if (!share) {
    std::cerr << status;
    return;
  }
  namespace option = indicators::option;
  indicators::ProgressBar bar(option::BarWidth(std::min<size_t>(30, columns - status.size() - 5)),
                              option::MaxProgress(1000), option::PostfixText(status),
                              option::Stream(std::cerr));
  bar.set_progress(static_cast<size_t>(*share * 999));  // A full one would end its line.
}

void Output::finish(int64_t max_length) {
  erase_progress();
  if (truncated_ > 0) {
    tell("cut " + grouped(truncated_) + " of " + counted(rows_, "text") + " to fit " +
         std::to_string(max_length) + " tokens (see --max-length)");
  }
  if (shows_progress_ || rows_ == 0) tell(counted(rows_, "row") + " in " + duration(seconds()));
}

}  // namespace finetune::predict
