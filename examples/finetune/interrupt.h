// Turns Ctrl-C and SIGTERM into a flag, so that a run can stop between two steps and save.
#pragma once

namespace finetune {

void catch_interrupts();

/// The signal that has come since catch_interrupts(), or 0.
int interrupt_signal();

inline bool interrupted() { return interrupt_signal() != 0; }

}  // namespace finetune
