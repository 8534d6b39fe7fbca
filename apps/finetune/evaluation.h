// What the report says of a trained model.
#pragma once

#include <optional>

#include <thaw/freeze/freezer.h>

#include "data.h"
#include "report/results.h"

namespace finetune {

/// Fits a temperature on the validation examples, and measures the model on the test file, or else
/// on those. Its weights do not change. Returns nothing if it is interrupted.
std::optional<Results> evaluate(const Model& model, const Anatomy& anatomy,
                                const thaw::Freezer& freezer, const History& history,
                                const Data& data, const Arguments& arguments);

}  // namespace finetune
