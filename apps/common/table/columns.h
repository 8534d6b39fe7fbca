// Finds the texts and the label among the names of a header or the keys of a JSON object.
#pragma once

#include <optional>

#include "table/table.h"

namespace finetune {

struct Columns {
  bool operator==(const Columns&) const = default;
  bool uses(size_t column) const { return column == text || column == label || column == pair; }

  size_t text = 0;
  /// Each is there if the options ask for it.
  std::optional<size_t> label, pair;
};

bool has_text_column(const std::vector<std::string>& names, const TableOptions& wanted);
bool has_label_column(const std::vector<std::string>& names, const TableOptions& wanted);
/// For how many of the two, text and label, `names` has a candidate.
int count_roles(const std::vector<std::string>& names, const TableOptions& wanted);

/// No candidate, several, or a second text that no flag speaks of, is a BadLine.
/// `noun` is "column" or "key".
Columns find_columns(const std::vector<std::string>& names, const TableOptions& wanted, size_t line,
                     const std::string& noun);

/// What a data set of pairs calls the text that goes with the first.
bool is_second_text(const std::string& name);

/// The index of the column that `flag` gives by its number. Nothing if `given` is empty.
std::optional<size_t> column_number(const std::string& flag, const std::string& given, size_t width,
                                    size_t line);

}  // namespace finetune
