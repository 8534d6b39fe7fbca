// The processes of a run. All make the same calls in the same order, and rank 0 alone prints and
// writes.
#pragma once

#include <memory>
#include <string>

#include <c10/core/Device.h>

#include <thaw/train/ranks.h>

#include "arguments.h"
#include "failure.h"
#include "run_record.h"

namespace finetune {

/// Starts MPI only under a launcher, so that a plain run depends on no network settings.
std::unique_ptr<thaw::Ranks> join_ranks();

/// An accelerator without an index is dealt out among the ranks of a machine.
c10::Device own_device(const thaw::Ranks& ranks, c10::Device device);

void check_same_settings(const thaw::Ranks& ranks, const Arguments& arguments, Settings settings);

/// Prints the error that ends this process, once however many have met it.
void report_failure(const thaw::Ranks& ranks, const std::string& cause);

}  // namespace finetune
