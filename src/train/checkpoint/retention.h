// Which checkpoints a run may put its own beside, and which of its own stay.
#pragma once

#include <atomic>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "train/checkpoint/folder.h"
#include "train/checkpoint/manifest.h"
#include "train/checkpoint/stored.h"

namespace thaw::detail {

/// Which checkpoints are those of a run.
///
/// A run is the life of one model, carried from process to process by resume(). Its checkpoints
/// hold no mark of it, so that equal runs write equal bytes. Instead the process remembers those
/// that the model was saved into or resumed from, whichever Checkpointer did it.
class RunCheckpoints {
 public:
  /// The same for as long as the model lives.
  static std::shared_ptr<RunCheckpoints> of(const ModuleRef& model);

  /// Checkpoints are known by their content, so they may be renamed or copied.
  void add(const std::filesystem::path& checkpoint, const Settings& settings);
  bool has(const std::filesystem::path& checkpoint, const Settings& settings) const;
  /// Forgets one that is about to be removed.
  void remove(const std::filesystem::path& checkpoint);

  void note_resume() { has_resumed_ = true; }
  bool has_resumed() const { return has_resumed_; }

 private:
  mutable std::mutex mutex_;
  std::multimap<std::string, Settings> checkpoints_;
  std::atomic<bool> has_resumed_ = false;
};

/// One run's view of a folder.
struct Retention {
  std::string_view caller;
  const std::filesystem::path& folder;
  const ModuleRef& model;
  const CheckpointOptions& options;
  RunCheckpoints& own_checkpoints;
  OwnState own_state;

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
