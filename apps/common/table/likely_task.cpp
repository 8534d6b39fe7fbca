#include "table/likely_task.h"

#include "table/conll.h"
#include "table/json_lines.h"
#include "table/layout.h"

namespace finetune {

namespace {

std::optional<TaskKind> task_of_names(const std::vector<std::string>& names, bool is_json,
                                      TableOptions options) {
  using enum TaskKind;
  const auto fits = [&](TaskKind task) {
    options.task = task;
    return (task != tokens || is_json) && count_roles(names, options) == 2;
  };
  const TaskKind asked = options.task;
  if (asked != causal_lm && fits(asked)) return std::nullopt;
  for (const TaskKind task : {tokens, classify, regress, multi_label}) {
    if (fits(task)) return task;
  }
  return names.size() == 1 && has_text_column(names, {}) ? std::optional(causal_lm) : std::nullopt;
}

/// Lines of prose, and not rows whose fields are uneven.
bool is_prose(std::string_view text) {
  constexpr size_t sample = 200;
  size_t lines = 0, with_fields = 0;
  while (lines < sample && !text.empty()) {
    const auto line = take_line(text);
    if (line.empty()) continue;
    ++lines;
    const size_t mark = line.find_last_of(",;|");
    const bool has_last_field = mark < line.size() - 1 && line[mark + 1] != ' ';
    with_fields += has_last_field || line.find('\t') < line.size() ? 1 : 0;
  }
  return 2 * with_fields < lines;
}

}  // namespace

std::optional<TaskKind> likely_task(std::string_view text, const TableOptions& options) {
  std::optional<TaskKind> task;
  if (is_json(text)) {
    task = task_of_names(first_keys(text), true, options);
  } else if (is_conll(text)) {
    task = TaskKind::tokens;
  } else {
    try {
      const auto layout = find_layout_of_texts(
          text, {.text = options.text, .pair = options.pair, .task = TaskKind::causal_lm});
      if (layout) task = task_of_names(layout->names, false, options);
      if (!layout && is_prose(text)) task = TaskKind::causal_lm;
    } catch (const BadLine&) {
      // A table with names that no task knows. One of CoNLL has blank lines.
      const bool has_sentences =
          text.find("\n\n") < text.size() || text.find("\n\t\n") < text.size();
      if (options.task == TaskKind::tokens && !has_sentences) task = TaskKind::classify;
    }
  }
  return task == options.task ? std::nullopt : task;
}

}  // namespace finetune
