// The values of --task.
#pragma once

#include <array>
#include <optional>
#include <string_view>

namespace finetune {

enum class TaskKind { classify, regress, multi_label, tokens, causal_lm };

/// In the order of TaskKind.
inline constexpr std::array<std::string_view, 5> task_names{"classify", "regress", "multi-label",
                                                            "tokens", "causal-lm"};

constexpr std::string_view name_of(TaskKind task) { return task_names[static_cast<size_t>(task)]; }

constexpr std::optional<TaskKind> task_named(std::string_view name) {
  for (size_t i = 0; i < task_names.size(); ++i) {
    if (task_names[i] == name) return static_cast<TaskKind>(i);
  }
  return std::nullopt;
}

}  // namespace finetune
