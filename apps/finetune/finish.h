// From the last step to the results on the disk, without ever being one failure from losing them.
#pragma once

#include <functional>

#include "saver.h"

namespace finetune {

/// Saves a checkpoint, and then has every process call `conclude`, which returns false if it was
/// interrupted. If that fails and there is no checkpoint either, a run on a terminal waits for the
/// user to make room. Returns the exit status.
int finish(Saver& saver, const History& history, const thaw::Ranks& ranks,
           const std::function<bool()>& conclude);

/// Saves a run that a signal has stopped. Returns the exit status.
int stop(Saver& saver, const History& history, const thaw::Ranks& ranks);

}  // namespace finetune
