// Turns Ctrl-C, SIGTERM, a hang-up and the end of its CPU time into a flag, so that a run can stop
// between two steps and save.
#pragma once

namespace finetune {

void catch_interrupts();

/// A write beyond the limit on file sizes fails, rather than ending the process.
void survive_large_writes();

/// The signal that has come since catch_interrupts(), or 0.
int interrupt_signal();

inline bool interrupted() { return interrupt_signal() != 0; }

}  // namespace finetune
