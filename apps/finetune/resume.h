// What a checkpoint needs beyond the model, the optimizer and the random state.
#pragma once

#include <thaw/train/checkpoint.h>

#include "data.h"
#include "recipe.h"
#include "report/results.h"
#include "run_record.h"

namespace finetune {

/// Files count by what is read from them, so they may move or be saved in another format.
Settings describe_run(const Arguments& arguments, const Recipe& recipe, const Data& data,
                      const thaw::text::Encoder& encoder, bool caches);

thaw::Progress to_progress(const History& history);
History to_history(const thaw::Progress& progress);

}  // namespace finetune
