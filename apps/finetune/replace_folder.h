// Putting new weights in the place of an earlier run's.
#pragma once

#include <filesystem>

#include "core/ownership.h"
#include "run_record.h"

namespace finetune {

/// Puts the folder's draft in its place, whatever else that holds. Both are in `out`, whose files
/// `own` knows. The folder is never a mixture that loads. What is left in the draft is of no
/// further use.
void replace_folder(const std::filesystem::path& out, const ResultFolder& folder,
                    const thaw::detail::Ownership& own);

}  // namespace finetune
