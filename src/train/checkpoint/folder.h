// The folder of a run: how its checkpoints are named, verified, published and removed.
//
// A checkpoint is a folder named step-N. It is written under a hidden name and renamed when it is
// whole, and renamed again before it is removed, so a crash never leaves part of one in sight. A
// step that is saved again becomes step-N.1, because a rename cannot replace a folder.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <c10/util/FunctionRef.h>

namespace thaw::detail {

namespace checkpoint_file {
inline constexpr auto manifest = "checkpoint.json";
inline constexpr auto model = "model.safetensors";
inline constexpr auto optimizer = "optimizer.safetensors";
inline constexpr auto random = "random.safetensors";
inline constexpr auto tensors = "tensors.safetensors";
inline constexpr auto checksums = "checksums.txt";
}  // namespace checkpoint_file

struct CheckpointEntry {
  int64_t step = 0;
  int64_t repeat = 0;
  std::filesystem::path path;

  auto operator<=>(const CheckpointEntry&) const = default;
};

/// Oldest first.
std::vector<CheckpointEntry> find_checkpoints(std::string_view caller,
                                              const std::filesystem::path& folder);

/// What is wrong with the files, if anything. A newer format cannot be judged, and is an error.
std::optional<std::string> find_damage(std::string_view caller,
                                       const std::filesystem::path& checkpoint);

/// Has `write` fill a hidden folder, adds the checksums, publishes it, and keeps the last `keep`.
std::filesystem::path publish_checkpoint(
    std::string_view caller, const std::filesystem::path& folder, int64_t step, int64_t keep,
    c10::function_ref<void(const std::filesystem::path&)> write);

}  // namespace thaw::detail
