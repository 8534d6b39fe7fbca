// checkpoint.json: all of a checkpoint that is not a tensor.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include <thaw/train/checkpoint.h>

namespace thaw::detail {

inline constexpr int64_t checkpoint_version = 1;

struct Manifest {
  Progress progress;  ///< Without its tensors.
  std::map<std::string, std::string> settings;
  std::optional<std::string> optimizer;  ///< Its kind, such as "AdamW".
  std::optional<std::string> freezer;    ///< Freezer::state().
  bool has_tracker = false;
  int64_t ranks = 1;
  int64_t threads = 1;
};

void write_manifest(std::string_view caller, const std::filesystem::path& checkpoint,
                    const Manifest& manifest);
Manifest read_manifest(std::string_view caller, const std::filesystem::path& checkpoint);

/// Fails only if the manifest can be read and has a later version than this library writes.
void refuse_newer_format(std::string_view caller, const std::filesystem::path& checkpoint);

}  // namespace thaw::detail
