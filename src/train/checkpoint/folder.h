// The folder of a run: how its checkpoints are named, found, published and removed.
//
// A checkpoint is a folder named step-N. It is written under a hidden name and renamed when it is
// whole, and its checksums get a hidden name before its files are removed, so a crash never leaves
// part of one in sight. A step that is saved again becomes step-N.1, because a rename cannot
// replace a folder.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <mutex>
#include <string_view>
#include <vector>

#include <c10/util/FunctionRef.h>

#include "core/ownership.h"

namespace thaw::detail {

struct CheckpointEntry {
  int64_t step = 0;
  int64_t repeat = 0;
  std::filesystem::path path;

  auto operator<=>(const CheckpointEntry&) const = default;
};

/// Oldest first, as they were at one moment. A folder that only has such a name is not among them.
std::vector<CheckpointEntry> find_checkpoints(std::string_view caller,
                                              const std::filesystem::path& folder);

/// The right to change a folder of checkpoints, which the users in one process share.
class CheckpointFolder {
 public:
  /// An error if another process has it.
  static std::shared_ptr<CheckpointFolder> take(std::string_view caller,
                                                const std::filesystem::path& folder);
  CheckpointFolder(std::string_view caller, const std::filesystem::path& folder)
      : lock_(caller, folder, FolderLock::Span::run) {}

  /// To be held around each change.
  std::mutex& mutex() { return mutex_; }

 private:
  FolderLock lock_;
  std::mutex mutex_;
};

/// Removes what a killed save or removal left.
void clear_leftovers(std::string_view caller, const std::filesystem::path& folder);

/// Has `write` fill a hidden folder, and gives that the name of `step`.
CheckpointEntry publish_checkpoint(std::string_view caller, const std::filesystem::path& folder,
                                   int64_t step,
                                   c10::function_ref<void(const std::filesystem::path&)> write);

/// Removes the files that its checksums name, and the folder if that is all. A link to a checkpoint
/// is the user's, and stays.
void remove_checkpoint(std::string_view caller, const std::filesystem::path& checkpoint);

/// Out of the way of resuming, but not deleted: the fault may lie with the disk and pass.
void set_aside(std::string_view caller, const std::filesystem::path& checkpoint);

}  // namespace thaw::detail
