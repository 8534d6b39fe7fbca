// What task a file seems to be for, when it does not fit the one that was asked for.
#pragma once

#include <optional>

#include "table/table.h"

namespace finetune {

/// From the file's format and the names of its columns. Nothing if those fit `options.task`, or
/// no task at all.
std::optional<TaskKind> likely_task(std::string_view text, const TableOptions& options);

}  // namespace finetune
