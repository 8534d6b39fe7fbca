// Reading whole files, and replacing them so that a crash leaves the old one or the new one.
// Every failure is an Error from `caller` that names the path and the system's reason.
#pragma once

#include <cerrno>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include <thaw/core/api.h>

namespace thaw::detail {

/// Throws `cannot ACTION "PATH": REASON.`
[[noreturn]] void fail_to(std::string_view caller, std::string_view action,
                          const std::filesystem::path& path,
                          std::error_code reason = {errno, std::generic_category()});

/// A file larger than `max_bytes` is refused before it is read.
THAW_API std::string read_file(std::string_view caller, const std::filesystem::path& path,
                               size_t max_bytes);
THAW_API void read_blocks(std::string_view caller, const std::filesystem::path& path,
                          const std::function<void(std::string_view)>& take);

/// UTF-8 without a byte-order mark, from UTF-8 or UTF-16 of either order, with or without one.
/// Line ends are kept, and bytes that are not UTF-16 are passed through unchecked.
THAW_API std::string decode_text(std::string bytes);

/// Where a write to `path` lands: the end of its links. It is an error if that is a folder, a FIFO,
/// a device or a read-only file, or if a link on the way leads into a folder that is not there.
THAW_API std::filesystem::path writable_target(std::string_view caller,
                                               const std::filesystem::path& path);

/// A link to nothing, at `folder` or above it, is a disk that is not mounted rather than no folder.
THAW_API void refuse_dangling_link(std::string_view caller, const std::filesystem::path& folder);

THAW_API void make_folder(std::string_view caller, const std::filesystem::path& folder);

/// The names in `folder`, sorted. One that is not there has none.
THAW_API std::vector<std::string> list_folder(std::string_view caller,
                                              const std::filesystem::path& folder);

/// Whether anything has this name, a link to nothing included.
THAW_API bool is_listed(const std::filesystem::path& path);

/// Whether `name` can only mean a file directly inside a folder.
THAW_API bool is_plain_file_name(std::string_view name);

/// Whether an AtomicFile gives such names.
THAW_API bool is_temporary_name(std::string_view name);

/// Writes beside the writable_target of `path`, under a temporary name; commit() syncs the file and
/// renames it into place. It gets the owner and permissions of the file that it replaces, or else
/// of `like`. Without a commit the temporary file is removed. Missing parent folders are created.
class THAW_API AtomicFile {
 public:
  AtomicFile(std::string_view caller, std::filesystem::path path,
             const std::filesystem::path& like = {});
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  void write(std::string_view bytes);
  /// Some disks tell only now that they are full. Of several files, sync all before any commit.
  void sync();
  void commit();

 private:
  std::string caller_;
  std::filesystem::path path_;
  std::filesystem::path target_;
  std::filesystem::path temporary_;
  int descriptor_ = -1;
};

THAW_API void rename_path(std::string_view caller, const std::filesystem::path& from,
                          const std::filesystem::path& to);

THAW_API void write_file(std::string_view caller, const std::filesystem::path& path,
                         std::string_view bytes);

/// Makes the creations and renames inside `folder` durable.
THAW_API void sync_folder(std::string_view caller, const std::filesystem::path& folder);

}  // namespace thaw::detail
