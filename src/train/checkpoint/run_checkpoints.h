// Which checkpoints are those of a run.
//
// A run is the life of one model, carried from process to process by resume(). Its checkpoints hold
// no mark of it, so that equal runs write equal bytes. Instead the process remembers those that the
// model was saved into or resumed from, whichever Checkpointer did it.
#pragma once

#include <atomic>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "train/checkpoint/manifest.h"

namespace thaw::detail {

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

}  // namespace thaw::detail
