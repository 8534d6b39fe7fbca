// The rule for whatever thaw deletes or replaces on its own initiative: a record must say that the
// same writer made the file, and no record may say otherwise.
//
// Each kind of output has its own record and its own name for a writer:
//
//     checkpoints     checksums.txt     the run that saved or resumed them
//     shards          their index       the index's name
//     learnt tokens   the file's key    the token
//     the trainer     run.json          thaw-finetune
#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include <thaw/core/api.h>

namespace thaw::detail {

/// Who made which files of a folder. Names are relative to it. Hold a FolderLock while it is in
/// use.
class THAW_API Ownership {
 public:
  /// `writer` is the one who asks, as a message would name it.
  Ownership(std::string_view caller, std::filesystem::path folder, std::string writer);

  /// A record says that `writer` made this file, or needs it.
  void record(const std::filesystem::path& name, const std::string& writer);
  void record_own(const std::filesystem::path& name) { record(name, writer_); }
  /// Takes on the temporary files that a killed write left in `subfolder`.
  void record_temporaries(const std::filesystem::path& subfolder = {});

  bool owns(const std::filesystem::path& name) const;
  /// Whether the name is in no record, and nothing has it.
  bool is_free(const std::filesystem::path& name) const;
  /// An error that says whose the file is, unless it is free or the writer's own.
  void check_replaceable(const std::filesystem::path& name, std::string_view advice) const;

  /// Removes the file if it is the writer's own, and a link rather than what it points to.
  void remove(const std::filesystem::path& name) const;
  /// Removes all of those, and then `subfolder` if nothing else is in it.
  void remove_all(const std::filesystem::path& subfolder = {}) const;

 private:
  std::string caller_;
  std::filesystem::path folder_;
  std::string writer_;
  std::map<std::filesystem::path, std::set<std::string>> writers_;
};

/// Keeps other writers out of a folder, which it makes. It ends with its process, however that
/// ends. On a file system without locks it holds nothing.
class THAW_API FolderLock {
 public:
  enum class Span {
    run,       ///< For hours. A second run is refused.
    one_write  ///< For one change of several files. A second one waits, and a run is no obstacle.
  };

  FolderLock(std::string_view caller, const std::filesystem::path& folder, Span span);
  ~FolderLock();
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;

  /// False in a forked child, and once the path has come to mean another folder.
  bool holds(const std::filesystem::path& path) const;

 private:
  void take_for_one_write(std::string_view caller, const std::filesystem::path& folder);
  void take_across_machines(std::string_view caller, const std::filesystem::path& folder);

  int descriptor_ = -1;
  int shared_descriptor_ = -1;  // Of a hidden file, for a run on a network's file system.
  int process_;
  std::filesystem::path lock_file_;
};

}  // namespace thaw::detail
