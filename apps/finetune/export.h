// What a finished run writes.
#pragma once

#include <optional>

#include <thaw/adapt/lora.h>

#include "data.h"
#include "run_folder.h"

namespace finetune {

/// Sets aside room for the last checkpoint of a run and for its results, or refuses the run.
void reserve_room(RunFolder& out, const Model& model, bool keeps_best, int64_t steps, int ranks);

/// The writers refer to the arguments. Each leaves the model as it found it.
Export export_of(const Results& results, const Model& model, std::optional<thaw::Lora>& lora,
                 const Anatomy& anatomy, const Data& data, const Arguments& arguments);

/// Tells the user the result, and where it is.
void announce(const Results& results, const Arguments& arguments);

}  // namespace finetune
