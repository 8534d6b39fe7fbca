#include "core/ownership.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "core/files.h"
#include "core/messages.h"

namespace thaw::detail {

namespace fs = std::filesystem;

namespace {

constexpr auto is_taken = " is taken: another run is writing here.";

/// Where the lock of a folder holds on one machine only, and that of a file on all.
bool is_on_a_network(int descriptor) {
  constexpr uint32_t cifs = 0xFF534D42, smb2 = 0xFE534D42, fuse = 0x65735546;
  struct statfs system{};
  if (fstatfs(descriptor, &system) != 0) return false;
  const auto type = static_cast<uint32_t>(system.f_type);
  return type == NFS_SUPER_MAGIC || type == cifs || type == smb2 || type == fuse;
}

}  // namespace

Ownership::Ownership(std::string_view caller, fs::path folder, std::string writer)
    : caller_(caller), folder_(std::move(folder)), writer_(std::move(writer)) {}

void Ownership::record(const fs::path& name, const std::string& writer) {
  // A record is a file like any other, and may have come from anywhere.
  for (const auto& segment : name) {
    if (!is_plain_file_name(segment.native())) return;
  }
  writers_[name].insert(writer);
}

void Ownership::record_temporaries(const fs::path& subfolder) {
  for (const auto& name : list_folder(caller_, folder_ / subfolder)) {
    if (is_temporary_name(name)) record_own(subfolder / name);
  }
}

bool Ownership::owns(const fs::path& name) const {
  const auto found = writers_.find(name);
  return found != writers_.end() && found->second == std::set{writer_};
}

bool Ownership::is_free(const fs::path& name) const {
  return !writers_.contains(name) && !is_listed(folder_ / name);
}

void Ownership::check_replaceable(const fs::path& name, std::string_view advice) const {
  if (owns(name) || is_free(name)) return;
  if (const auto found = writers_.find(name); found != writers_.end()) {
    for (const auto& other : found->second) {
      if (other == writer_) continue;
      fail(caller_, folder_ / name, " belongs to ", other, ", not to ", writer_, ". ", advice);
    }
  }
  fail(caller_, folder_ / name, " is in the way, and thaw has no record of writing this. ", advice);
}

void Ownership::remove(const fs::path& name) const {
  const auto path = folder_ / name;
  if (owns(name) && unlink(path.c_str()) != 0 && errno != ENOENT) fail_to(caller_, "remove", path);
}

void Ownership::remove_all(const fs::path& subfolder) const {
  for (const auto& [name, _] : writers_) {
    if (name.parent_path() == subfolder) remove(name);
  }
  if (!subfolder.empty()) rmdir((folder_ / subfolder).c_str());
}

FolderLock::FolderLock(std::string_view caller, const fs::path& folder, Span span)
    : process_(getpid()) {
  make_folder(caller, folder);
  if (span == Span::one_write) {
    take_for_one_write(caller, folder);
    return;
  }
  descriptor_ = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor_ < 0) fail_to(caller, "open", folder);
  if (flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    close(descriptor_);
    fail(caller, folder, is_taken);
  }
  if (is_on_a_network(descriptor_)) take_across_machines(caller, folder);
}

// The file stays. Removed, it could live on in another machine's cache, and be locked a second
// time.
void FolderLock::take_across_machines(std::string_view caller, const fs::path& folder) {
  shared_descriptor_ =
      openat(descriptor_, ".thaw-run", O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
  if (flock(shared_descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    close(shared_descriptor_);
    close(descriptor_);
    fail(caller, folder, is_taken);
  }
}

// The file exists only while it is held, so one that was waited for may have been removed.
void FolderLock::take_for_one_write(std::string_view caller, const fs::path& folder) {
  lock_file_ = folder / ".thaw-lock";
  while (true) {
    descriptor_ = open(lock_file_.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (descriptor_ < 0) fail_to(caller, "write in", folder);
    const bool interrupted = flock(descriptor_, LOCK_EX) != 0 && errno == EINTR;
    if (!interrupted && holds(lock_file_)) return;
    close(descriptor_);
  }
}

FolderLock::~FolderLock() {
  if (getpid() == process_) {
    if (!lock_file_.empty()) unlink(lock_file_.c_str());
    flock(descriptor_, LOCK_UN);  // A forked child has the descriptor too.
    if (shared_descriptor_ >= 0) flock(shared_descriptor_, LOCK_UN);
  }
  if (shared_descriptor_ >= 0) close(shared_descriptor_);
  close(descriptor_);
}

bool FolderLock::holds(const fs::path& path) const {
  struct stat held{}, named{};
  return getpid() == process_ && fstat(descriptor_, &held) == 0 &&
         stat(path.c_str(), &named) == 0 && held.st_dev == named.st_dev &&
         held.st_ino == named.st_ino;
}

}  // namespace thaw::detail
