// Preloaded into thaw-finetune, to make one of its writes go wrong.
//
//     FAULT_FOLDER   only calls on paths in this folder count
//     FAULT_AT       the number of the call, from 1
//     FAULT_KIND     "full": it fails. "stays-full": so do all later ones. "kill": SIGKILL in its
//                    place, and only renames and removals count, since nothing else shows.
//     FAULT_NFS      if set, every file system says that it is NFS
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

#include <dlfcn.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

namespace {

std::string_view setting(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

bool fails(std::string_view path, bool shows) {
  static int calls = 0;
  const auto kind = setting("FAULT_KIND");
  if (kind.empty() || !path.starts_with(setting("FAULT_FOLDER")) || (kind == "kill" && !shows)) {
    return false;
  }
  const int at = std::stoi(std::string(setting("FAULT_AT")));
  const int call = ++calls;
  if (kind == "stays-full" ? call < at : call != at) return false;
  std::fputs("[fault]\n", stderr);
  if (kind == "kill") std::raise(SIGKILL);
  errno = ENOSPC;
  return true;
}

std::string path_of(int descriptor) {
  std::string path(4096, '\0');
  const auto link = "/proc/self/fd/" + std::to_string(descriptor);
  const auto size = readlink(link.c_str(), path.data(), path.size());
  return path.substr(0, size > 0 ? static_cast<size_t>(size) : 0);
}

template <class Function>
Function* real(Function* /*ours*/, const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

/// Only a file's first write counts.
ssize_t write(int descriptor, const void* bytes, size_t size) {
  if (lseek(descriptor, 0, SEEK_CUR) == 0 && fails(path_of(descriptor), false)) return -1;
  return real(write, "write")(descriptor, bytes, size);
}

int fsync(int descriptor) {
  return fails(path_of(descriptor), false) ? -1 : real(fsync, "fsync")(descriptor);
}

int fstatfs(int descriptor, struct statfs* system) noexcept {
  const int status = real(fstatfs, "fstatfs")(descriptor, system);
  if (!setting("FAULT_NFS").empty()) system->f_type = NFS_SUPER_MAGIC;
  return status;
}

int mkdir(const char* path, mode_t mode) noexcept {
  return fails(path, false) ? -1 : real(mkdir, "mkdir")(path, mode);
}

int rename(const char* from, const char* to) noexcept {
  return fails(to, true) ? -1 : real(rename, "rename")(from, to);
}

int renameat2(int from_folder, const char* from, int to_folder, const char* to,
              unsigned flags) noexcept {
  return fails(to, true) ? -1
                         : real(renameat2, "renameat2")(from_folder, from, to_folder, to, flags);
}

int unlink(const char* path) noexcept {
  return setting("FAULT_KIND") == "kill" && fails(path, true) ? -1 : real(unlink, "unlink")(path);
}
}
#pragma GCC visibility pop
