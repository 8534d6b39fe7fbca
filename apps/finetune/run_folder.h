// The folder that --out names, and the rules that keep an earlier run and the user's files safe.
#pragma once

#include <filesystem>
#include <functional>
#include <list>

#include "arguments.h"
#include "core/ownership.h"
#include "run_record.h"

namespace finetune {

inline std::filesystem::path checkpoints_in(const std::filesystem::path& out) {
  return out / "checkpoints";
}

using FolderWriter = std::function<void(const std::filesystem::path& folder)>;

/// What a finished run leaves.
struct Export {
  FolderWriter write_model;
  std::string report;
  std::string metrics;
  FolderWriter write_adapter;  ///< Only with --lora.
};

class RunFolder {
 public:
  /// Makes the folder and locks it against other runs. A run that is already there is continued
  /// with --resume if its settings are the same, and is otherwise an error without --overwrite. So
  /// is anything that would keep the results from being written.
  RunFolder(const Arguments& arguments, const Settings& settings);

  bool is_finished() const;

  /// Sets aside room on the disk for the files of a last checkpoint and of the export, or refuses
  /// the run.
  void reserve(const std::vector<uintmax_t>& checkpoint_bytes,
               const std::vector<uintmax_t>& export_bytes);
  void release_for_checkpoint() { checkpoint_room_.clear(); }

  /// Nothing of an earlier run is replaced until all of this is on the disk.
  void publish(const Export& results);

 private:
  /// A file without a name, which the system frees however the process ends.
  class Room {
   public:
    Room(const std::filesystem::path& folder, uintmax_t bytes);
    ~Room();
    Room(const Room&) = delete;
    Room& operator=(const Room&) = delete;

   private:
    int descriptor_;
  };

  void check_first_use() const;
  void check_own_checkpoints() const;
  /// The results that are as they were written, after a check that no other file is in the way.
  thaw::detail::Ownership own_results() const;
  void clear_leftovers() const;

  std::filesystem::path path_;
  thaw::detail::FolderLock lock_;
  RunRecord record_;
  /// Those that this run writes.
  std::vector<const ResultFolder*> folders_{&model_folder()};
  std::list<Room> checkpoint_room_;
  std::list<Room> export_room_;
};

}  // namespace finetune
