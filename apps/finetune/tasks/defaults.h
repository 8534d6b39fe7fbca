// What a run does where no flag says otherwise. Each task is a row.
#pragma once

#include <cstdint>

#include "table/task_kind.h"

namespace finetune {

inline constexpr int64_t enough_steps = 200;

struct TaskDefaults {
  int64_t batch_size;
  /// Between these, as many epochs as give enough_steps.
  int64_t least_epochs, most_epochs;
  /// The peak learning rate at a width of 384, and the power of the width by which it falls.
  double learning_rate;
  double width_power;
  /// The most examples that are held out for validation.
  int64_t validation_examples;
  /// A new head learns alone at first, and at a rate of its own. The layers then thaw from the top
  /// down, and each has a lower rate than the one above.
  bool has_new_head;
  /// What PEFT calls the task.
  const char* peft_type;
};

/// In the order of TaskKind.
inline constexpr TaskDefaults task_defaults[] = {
    {32, 3, 3, 2e-4, 2, 500, true, "SEQ_CLS"},     // classify
    {32, 3, 10, 2e-4, 2, 500, true, "SEQ_CLS"},    // regress
    {32, 3, 10, 2e-4, 2, 500, true, "SEQ_CLS"},    // multi-label
    {16, 3, 10, 2e-4, 2, 500, true, "TOKEN_CLS"},  // tokens
    {8, 1, 3, 4e-4, 1, 50, false, "CAUSAL_LM"},    // causal-lm
};

constexpr const TaskDefaults& defaults_of(TaskKind task) {
  return task_defaults[static_cast<size_t>(task)];
}

}  // namespace finetune
