// Putting a whole new model in the place of model/, whatever else that folder holds.
#pragma once

#include <filesystem>

#include "core/ownership.h"

namespace finetune {

/// `fresh` and model/ are in `out`, whose files `own` knows. The folder is never a mixture that
/// loads. What is left in `fresh` is of no further use.
void replace_model(const std::filesystem::path& out, const std::filesystem::path& fresh,
                   const thaw::detail::Ownership& own);

}  // namespace finetune
