// Running a stage as usual, and seeing what it does besides returning its outputs.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "freeze/cache/layout.h"

namespace thaw::detail {

/// Changes when any of them is written to, replaced, frozen or thawed.
uint64_t stamp_of(const Tensors& tensors);

struct Trial {
  /// `weights` are the stage's own parameters and buffers.
  Trial(const StageFunction& stage, const Tensors& inputs, const Tensors& weights);

  Tensors outputs;
  /// The inputs as they were before.
  Tensors copies;
  std::vector<bool> is_written;
  /// Why it cannot be skipped, to follow "since". Empty if nothing speaks against it.
  std::string objection;
  /// It changes or views an input other than by returning that, so it is as cheap as a look-up or
  /// has an effect on its caller.
  bool shares_memory = false;
  /// With the first layouts of its inputs and outputs.
  StageLayout layout;
  /// The tensors that it read, and that are neither its arguments nor its weights.
  Tensors captures;
};

}  // namespace thaw::detail
