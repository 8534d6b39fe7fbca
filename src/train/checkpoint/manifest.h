// checkpoint.json: all of a checkpoint that is not a tensor.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include <thaw/train/checkpoint.h>

namespace thaw::detail {

inline constexpr int64_t checkpoint_version = 3;

namespace part_name {
inline constexpr auto model = "model";
inline constexpr auto optimizer = "optimizer";
inline constexpr auto random = "random";
inline constexpr auto tensors = "tensors";
inline constexpr auto freezer = "freezer";
}  // namespace part_name

/// The text of the random part which says that the run had a tracker, even one with no streams.
inline constexpr auto has_tracker_key = "has_tracker";

using Settings = std::map<std::string, std::string>;

/// A tensor that is not in the file of its part.
struct FrozenWeight {
  std::string fingerprint;
  std::string file;  ///< Empty for the base of an adapter, which is not saved.

  bool operator==(const FrozenWeight&) const = default;
};
using FrozenWeights = std::map<std::string, FrozenWeight>;

struct Manifest {
  struct Part {
    bool has_tensors = false;  ///< In a file named for the part.
    bool per_rank = false;     ///< Then each name starts with the rank and a slash.
    std::map<std::string, std::string> texts;
  };

  Progress progress;  ///< Without its tensors.
  Settings settings;
  std::optional<KeepBest> best;  ///< What the run that saved it ranked by.
  std::map<std::string, Part> parts;
  std::map<std::string, FrozenWeights> frozen;  ///< For each part that has any.
  int64_t ranks = 1;
  int64_t threads = 1;
  std::string device = {};  ///< Of rank 0's model. Empty if the checkpoint does not say.
};

/// One that read_manifest would refuse is an error.
std::string manifest_text(std::string_view caller, const Manifest& manifest);
/// Of this version or an earlier one.
Manifest read_manifest(std::string_view caller, const std::filesystem::path& file);
Manifest parse_manifest(std::string_view caller, std::string_view text,
                        const std::filesystem::path& file);

/// Whether the manifest can be read and has a later version than this library writes.
bool is_newer_format(const std::filesystem::path& file);
void refuse_newer_format(std::string_view caller, const std::filesystem::path& file);

/// `a was "1" and is now "2"; b ...`, or nothing.
std::string list_changes(const Settings& saved, const Settings& own);

}  // namespace thaw::detail
