// Checkpoints for ranks that cannot read rank 0's folder, as on a machine with a disk of its own.
#pragma once

#include <optional>

#include <thaw/train/ranks.h>

#include "train/checkpoint/stored.h"

namespace thaw::detail {

/// Every rank gets the checkpoint at rank 0's `path`, which that rank may have `opened` already. It
/// is read from the rank's own `path` if the same one is whole there, and else sent to its memory.
StoredCheckpoint open_on_all_ranks(std::string_view caller, const Ranks& ranks,
                                   const std::filesystem::path& path, const OwnState& own_state,
                                   std::optional<StoredCheckpoint> opened);

}  // namespace thaw::detail
