// Running a stage as usual, and seeing what it does besides returning its outputs.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "compat/tensor.h"
#include "freeze/cache/layout.h"

namespace thaw::detail {

/// Changes when any of them is written to, replaced, frozen or thawed. Off the CPU it misses a
/// write that libtorch does not count, which StagePlan leaves to the device to find.
uint64_t stamp_of(const Tensors& tensors);

struct ObservedRun {
  /// `weights` are the stage's own parameters and buffers.
  ObservedRun(const StageFunction& stage, const Tensors& inputs, const Tensors& weights);

  Tensors outputs;
  /// The inputs as they were before.
  Tensors copies;
  std::vector<bool> is_written;
  /// Why it cannot be skipped, to follow "since". Empty if nothing speaks against it.
  std::string objection;
  /// With the first layouts of its inputs and outputs.
  StageLayout layout;
  /// The tensors that it read, and that are neither its arguments nor its weights.
  std::vector<WeakTensor> captures;
  /// Of their values, and of which weights it read in which order.
  uint64_t reads_digest = 0;
};

/// Whether a tensor that `run` makes, or one of the copies of `inputs` that it is given, outlives
/// it.
bool keeps_a_tensor(const Tensors& inputs, const std::function<void(const Tensors&)>& run);

Tensors copies_of(Tensors tensors);

}  // namespace thaw::detail
