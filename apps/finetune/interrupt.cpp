#include "interrupt.h"

#include <atomic>
#include <csignal>
#include <initializer_list>

namespace finetune {

namespace {

std::atomic<int> received_signal = 0;

}  // namespace

void survive_large_writes() { std::signal(SIGXFSZ, SIG_IGN); }

void catch_interrupts() {
  const auto note = [](int received) { received_signal = received; };
  for (const int number : {SIGINT, SIGTERM, SIGXCPU}) std::signal(number, note);
  if (std::signal(SIGHUP, note) == SIG_IGN) std::signal(SIGHUP, SIG_IGN);  // Under nohup.
  // Ctrl-C also ends a `tee` that reads our output, and the run must outlive it to save.
  std::signal(SIGPIPE, SIG_IGN);
}

int interrupt_signal() { return received_signal; }

}  // namespace finetune
