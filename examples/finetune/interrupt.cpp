#include "interrupt.h"

#include <atomic>
#include <csignal>
#include <initializer_list>

namespace finetune {

namespace {

std::atomic<int> received_signal = 0;

}  // namespace

void catch_interrupts() {
  for (const int number : {SIGINT, SIGTERM}) {
    std::signal(number, [](int received) { received_signal = received; });
  }
  // Ctrl-C also ends a `tee` that reads our output, and the run must outlive it to save.
  std::signal(SIGPIPE, SIG_IGN);
}

int interrupt_signal() { return received_signal; }

}  // namespace finetune
