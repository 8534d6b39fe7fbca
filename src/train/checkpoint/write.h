// Writing the files of one checkpoint.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "train/checkpoint/folder.h"
#include "train/checkpoint/manifest.h"

namespace thaw::detail {

/// Fills an empty folder. `tensors` has those of each part that has any, the frozen ones too. Where
/// one of the `earlier` checkpoints has the file of a frozen weight, this one gets a link to it.
void write_checkpoint(std::string_view caller, const std::filesystem::path& folder,
                      const Manifest& manifest, const std::map<std::string, StateDict>& tensors,
                      const std::vector<CheckpointEntry>& earlier);

}  // namespace thaw::detail
