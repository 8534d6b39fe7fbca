// Finds the text and the label among the names of a header or the keys of a JSON object.
#pragma once

#include "table/table.h"

namespace finetune {

struct Columns {
  size_t text;
  size_t label;
};

/// For how many of the two, text and label, `names` has a candidate.
int count_roles(const std::vector<std::string>& names, const TableOptions& wanted);

/// No candidate, several, or a second text that no flag rules out, is a BadLine.
/// `noun` is "column" or "key".
Columns find_columns(const std::vector<std::string>& names, const TableOptions& wanted, size_t line,
                     const std::string& noun);

}  // namespace finetune
