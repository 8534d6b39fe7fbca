#include "finish.h"

#include <algorithm>
#include <thread>

#include "format.h"
#include "interrupt.h"
#include "progress.h"

namespace finetune {

int stop(Saver& saver, const History& history, const thaw::Ranks& ranks) {
  if (!saver.secure(history)) {
    throw std::runtime_error("interrupted, and the checkpoint could not be saved");
  }
  say("interrupted: saved step " + grouped(history.steps()) +
      "; run again with --resume to continue");
  return 128 + ranks.max(interrupt_signal());
}

int finish(Saver& saver, const History& history, const thaw::Ranks& ranks,
           const std::function<bool()>& conclude) {
  saver.secure(history);
  while (true) {
    bool is_done = false;
    std::string failure;
    try {
      is_done = conclude();
    } catch (const std::exception& error) {
      failure = cause_of(error);
    }
    failure = std::ranges::max(ranks.all_gather(failure));
    if (failure.empty()) return ranks.max(!is_done) ? stop(saver, history, ranks) : 0;
    if (saver.secure(history)) {
      throw std::runtime_error(
          failure +
          "\nThe trained weights are in a checkpoint: --resume finishes without training.");
    }
    if (ranks.max(interrupted() || (ranks.rank() == 0 && !is_terminal())))
      throw std::runtime_error(failure);
    say("nothing could be saved: " + failure + " Trying again in 10 s; Ctrl-C gives up.");
    std::this_thread::sleep_for(std::chrono::seconds(10));
  }
}

}  // namespace finetune
