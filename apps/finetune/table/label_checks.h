// Labels that would each become a class, though nobody meant them as one.
#pragma once

#include "table/labels.h"

namespace finetune {

/// A DataError with the line of the first that is found. `classes` are in the order of the file.
void check_labels(const Table& table, const std::vector<Class>& classes);

}  // namespace finetune
