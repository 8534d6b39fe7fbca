// How weights lie in a folder: their usual file names, and the index of a set of shards.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "formats/source.h"

namespace thaw::detail {

/// The index that stands in for `file` when that is sharded.
inline std::filesystem::path index_path(std::filesystem::path file) {
  return file += ".index.json";
}

/// A folder with a PEFT adapter stands for another model than its weights alone.
THAW_API void refuse_adapter(std::string_view caller, const std::filesystem::path& folder);

/// The file to read for `path`, which may be a model folder or the name of sharded weights.
std::filesystem::path find_weights(const std::filesystem::path& path);

/// From each tensor's name to the plain file name of its shard.
THAW_API std::map<std::string, std::string> parse_shard_index(const Source& source);

}  // namespace thaw::detail
