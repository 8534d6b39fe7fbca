// --label-names: many data sets hold numbers as labels, and their names elsewhere.
#pragma once

#include "table/table.h"

namespace finetune {

/// `given` is a file with a name on each line or a list of them, or else the names joined by
/// commas. A DataError unless there are two or more, all different.
std::vector<std::string> read_label_names(const std::string& given);

/// Replaces each label's number by its name. A label that is neither is a BadLine.
void apply_label_names(std::vector<Example>& examples, const std::vector<std::string>& names);

}  // namespace finetune
