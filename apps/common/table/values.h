// What a label's cell holds, where that is not one name: a score, or a list of labels.
#pragma once

#include <optional>

#include "table/table.h"

namespace finetune {

/// Finite. A long double, because a double would take long identifiers for one another.
std::optional<long double> as_number(std::string_view text);

/// Of "a,b", "a;b" and "a|b", and of a list as JSON, Python or NumPy writes it.
std::vector<std::string> split_labels(std::string_view cell);

/// Whether a text is what a spreadsheet has beside its sums.
bool is_total(std::string_view text);

/// Whether cells such as "3,4" are lists of the classes that most other cells hold alone.
bool are_lists_of_numbers(const std::vector<Example>& examples);

/// Each turns the examples' `label` into what its task needs, or throws a BadLine.
void take_scores(std::vector<Example>& examples);
void take_label_lists(std::vector<Example>& examples);

}  // namespace finetune
