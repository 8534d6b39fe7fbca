// Reading whole files, and replacing them so that a crash leaves the old one or the new one.
// Every failure is an Error from `caller` that names the path and the system's reason.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include <thaw/core/api.h>

namespace thaw::detail {

/// A file larger than `max_bytes` is refused before it is read.
THAW_API std::string read_file(std::string_view caller, const std::filesystem::path& path,
                               size_t max_bytes);

/// UTF-8 without a byte-order mark, from UTF-8 or UTF-16 of either order, with or without one.
/// Line ends are kept, and bytes that are not UTF-16 are passed through unchecked.
THAW_API std::string decode_text(std::string bytes);

/// Writes beside `path` under a temporary name; commit() syncs the file and renames it into place.
/// Without a commit the temporary file is removed. Missing parent folders are created.
class THAW_API AtomicFile {
 public:
  AtomicFile(std::string_view caller, std::filesystem::path path);
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  void write(std::string_view bytes);
  void commit();

 private:
  [[noreturn]] void fail_with_errno() const;

  std::string caller_;
  std::filesystem::path path_;
  std::filesystem::path temporary_;
  int descriptor_ = -1;
};

THAW_API void write_file(std::string_view caller, const std::filesystem::path& path,
                         std::string_view bytes);

/// Makes the creations and renames inside `folder` durable.
THAW_API void sync_folder(std::string_view caller, const std::filesystem::path& folder);

}  // namespace thaw::detail
