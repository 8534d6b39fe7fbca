// Deciding whether a call of a stage can be skipped, and how.
#pragma once

#include <any>
#include <memory>
#include <string>
#include <vector>

#include <thaw/hooks/invocation.h>

#include "compat/tensor.h"
#include "freeze/cache/layout.h"

namespace thaw::detail {

/// A call of a stage, as the model made it.
struct StageRequest {
  size_t stage;
  const Tensors& inputs;
  StageFunction run;
  OtherValues arguments;
  /// Null for `compute`.
  Invocation* invocation = nullptr;
};

/// What a check found for one kind of call of a stage.
struct StagePlan {
  /// Whether the stage, whose own tensors are `weights`, still reads what it read then.
  bool holds(const Tensors& weights) const;

  StageLayout layout;
  /// A digest of the arguments that are not tensors, and of the autocast settings.
  uint64_t setting = 0;
  std::any result_form;
  /// The tensors that it reads, and that are neither its arguments nor its weights.
  std::vector<WeakTensor> captures;
  uint64_t stamp = 0;
  /// Of the weights and captures that are off the CPU, for their device to compare.
  Tensors norms;
  /// Of the captures' values, and of which weights it reads.
  uint64_t reads_digest = 0;
};

struct Examination {
  /// Null if the stage cannot be skipped, or if this batch does not show whether it can.
  std::shared_ptr<StagePlan> plan;
  /// Why it never can, to follow "since".
  std::string objection;
  /// Of a call as usual.
  Tensors outputs;
};

/// Gives the stage its very arguments, so that without a plan this was its call. With one, they are
/// left as they were.
Examination examine_stage(const StageRequest& request, const Tensors& weights, const Batch& batch);

uint64_t setting_of(const OtherValues& arguments);

inline constexpr auto mixes_its_rows =
    "its input has no dimension of examples that give alone what they give in the batch";

}  // namespace thaw::detail
