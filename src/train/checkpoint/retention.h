// Which checkpoints a run may put its own beside, and which of its own stay.
#pragma once

#include <optional>

#include "train/checkpoint/folder.h"
#include "train/checkpoint/run_checkpoints.h"

namespace thaw::detail {

/// One run's view of a folder.
struct Retention {
  std::string_view caller;
  const std::filesystem::path& folder;
  const ModuleRef& model;
  const CheckpointOptions& options;
  RunCheckpoints& own_checkpoints;

  /// After a load from the folder: its checkpoints of this model and these settings are the run's.
  void adopt() const;

  /// Refuses a folder that is another run's, or in which a resume would not find `step`.
  void check_may_save(int64_t step) const;

  /// Keeps the run's latest and best that would load, and removes its others. What goes wrong is
  /// logged, since the `newest` stands.
  void prune(const CheckpointEntry& newest) const;

  /// The best that would load.
  std::optional<std::filesystem::path> best() const;
};

}  // namespace thaw::detail
