#include "core/files.h"

#include <algorithm>
#include <atomic>
#include <fstream>
#include <utility>

#include <fcntl.h>
#include <rapidjson/stringbuffer.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "core/messages.h"

namespace thaw::detail {

namespace fs = std::filesystem;

namespace {

std::string from_utf16(std::string_view bytes, bool little_endian) {
  using namespace rapidjson;
  std::u16string units(bytes.size() / 2, u'\0');
  bytes.copy(reinterpret_cast<char*>(units.data()), 2 * units.size());
  if (!little_endian) swab(bytes.data(), units.data(), 2 * std::ssize(units));
  StringBuffer text;
  for (GenericStringStream<UTF16<char16_t>> rest(units.c_str()); rest.Tell() < units.size();) {
    const char16_t* second = rest.src_ + 1;
    if (Transcoder<UTF16<char16_t>, UTF8<>>::Transcode(rest, text)) continue;
    UTF8<>::Encode(text, U'\uFFFD');
    rest.src_ = second;
  }
  return {text.GetString(), text.GetSize()};
}

constexpr std::string_view temporary_prefix = ".thaw-";
constexpr std::string_view temporary_suffix = ".tmp";

/// Lets nobody read the open file who could not read `model`. A file system without owners or modes
/// refuses these calls, and has nothing to keep.
void copy_access(const fs::path& model, struct stat status, int descriptor) {
  if (fchown(descriptor, status.st_uid, status.st_gid) != 0 &&
      fchown(descriptor, static_cast<uid_t>(-1), status.st_gid) != 0) {
    status.st_mode &= ~S_IRWXG;  // They would be the rights of another group.
  }
  constexpr auto access_list = "system.posix_acl_access";
  char entries[4096];
  if (const auto size = getxattr(model.c_str(), access_list, entries, sizeof entries); size > 0) {
    fsetxattr(descriptor, access_list, entries, static_cast<size_t>(size), 0);
  }
  fchmod(descriptor, status.st_mode & 0777);
}

}  // namespace

void fail_to(std::string_view caller, std::string_view action, const fs::path& path,
             std::error_code reason) {
  fail(caller, "cannot ", action, " ", path, ": ", reason.message(), ".");
}

std::string read_file(std::string_view caller, const fs::path& path, size_t max_bytes) {
  std::error_code error;
  const auto size = fs::file_size(path, error);
  if (error) fail_to(caller, "read", path, error);
  if (size > max_bytes) {
    fail(caller, path, " has ", with_commas(static_cast<int64_t>(size)), " bytes; the limit is ",
         with_commas(static_cast<int64_t>(max_bytes)), ".");
  }
  std::string bytes(size, '\0');
  std::ifstream file(path, std::ios::binary);
  if (!file.read(bytes.data(), std::ssize(bytes))) fail_to(caller, "read", path);
  return bytes;
}

void read_blocks(std::string_view caller, const fs::path& path,
                 const std::function<void(std::string_view)>& take) {
  std::ifstream file(path, std::ios::binary);
  std::vector<char> block(size_t{1} << 18);
  while (file.read(block.data(), std::ssize(block)).gcount() > 0) {
    take({block.data(), static_cast<size_t>(file.gcount())});
  }
  if (!file.eof()) fail_to(caller, "read", path);
}

std::string decode_text(std::string bytes) {
  const std::string_view view = bytes;
  if (view.starts_with("\xEF\xBB\xBF")) return bytes.substr(3);
  if (view.starts_with("\xFF\xFE")) return from_utf16(view.substr(2), true);
  if (view.starts_with("\xFE\xFF")) return from_utf16(view.substr(2), false);
  // Unmarked UTF-16 shows in a leading ASCII character. RapidJSON's own test needs two of them.
  if (view.size() >= 2 && (view[0] == '\0') != (view[1] == '\0')) {
    return from_utf16(view, view[1] == '\0');
  }
  return bytes;
}

bool is_listed(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

bool is_plain_file_name(std::string_view name) {
  return !name.empty() && name != "." && name != ".." &&
         name.find_first_of(std::string_view("/\\\0", 3)) == name.npos;
}

bool is_temporary_name(std::string_view name) {
  return name.starts_with(temporary_prefix) && name.ends_with(temporary_suffix);
}

void refuse_dangling_link(std::string_view caller, const fs::path& folder) {
  fs::path nearest = fs::absolute(folder);
  while (!is_listed(nearest) && nearest.has_relative_path()) nearest = nearest.parent_path();
  std::error_code error;
  if (fs::is_symlink(nearest, error) && !fs::exists(nearest, error) && !error) {
    fail(caller, nearest, " is a link to ", fs::read_symlink(nearest, error),
         ", which does not exist.");
  }
}

void make_folder(std::string_view caller, const fs::path& folder) {
  refuse_dangling_link(caller, folder);
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) fail_to(caller, "create", folder, error);
}

std::vector<std::string> list_folder(std::string_view caller, const fs::path& folder) {
  refuse_dangling_link(caller, folder);
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator at(folder, error), end; !error && at != end; at.increment(error)) {
    names.push_back(at->path().filename());
  }
  if (error && error != std::errc::no_such_file_or_directory)
    fail_to(caller, "list", folder, error);
  std::ranges::sort(names);
  return names;
}

fs::path writable_target(std::string_view caller, const fs::path& path) {
  std::error_code error;
  const auto status = fs::status(path, error);
  if (!fs::status_known(status)) fail_to(caller, "write", path, error);
  if (fs::exists(status) && !fs::is_regular_file(status)) {
    fail(caller, "cannot write ", path, ": it is a ",
         fs::is_directory(status) ? "folder"
         : fs::is_fifo(status)    ? "FIFO"
                                  : "device or a socket",
         ", not a regular file.");
  }
  if (fs::exists(status) && access(path.c_str(), W_OK) != 0) fail_to(caller, "write", path);
  fs::path target = fs::absolute(path);
  while (fs::is_symlink(target, error)) {  // A loop of links has no status.
    target = target.parent_path() / fs::read_symlink(target);
    if (!fs::exists(target.parent_path(), error)) refuse_dangling_link(caller, path);
  }
  return target;
}

AtomicFile::AtomicFile(std::string_view caller, fs::path path, const fs::path& like)
    : caller_(caller), path_(std::move(path)), target_(writable_target(caller_, path_)) {
  const auto folder = target_.parent_path();
  make_folder(caller_, folder);
  const fs::path& model = is_listed(target_) ? target_ : like;
  struct stat status{};
  const bool inherits = stat(model.c_str(), &status) == 0;
  static std::atomic<uint64_t> count = 0;
  do {
    temporary_ = folder / concat(temporary_prefix, getpid(), "-", count++, temporary_suffix);
    descriptor_ =
        open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, inherits ? 0600 : 0666);
  } while (descriptor_ < 0 && errno == EEXIST);
  if (descriptor_ < 0) fail_to(caller_, "write", path_);
  if (inherits) copy_access(model, status, descriptor_);
}

AtomicFile::~AtomicFile() {
  close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const auto written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written >= 0) {
      bytes.remove_prefix(static_cast<size_t>(written));
    } else if (errno != EINTR) {
      fail_to(caller_, "write", path_);
    }
  }
}

void AtomicFile::sync() {
  if (fsync(descriptor_) != 0) fail_to(caller_, "write", path_);
}

void AtomicFile::commit() {
  sync();
  if (::rename(temporary_.c_str(), target_.c_str()) != 0) fail_to(caller_, "write", path_);
  sync_folder(caller_, std::exchange(temporary_, {}).parent_path());
}

void rename_path(std::string_view caller, const fs::path& from, const fs::path& to) {
  std::error_code error;
  fs::rename(from, to, error);
  if (error) fail(caller, "cannot rename ", from, " to ", to, ": ", error.message(), ".");
}

void write_file(std::string_view caller, const fs::path& path, std::string_view bytes) {
  AtomicFile file(caller, path);
  file.write(bytes);
  file.commit();
}

void sync_folder(std::string_view caller, const fs::path& folder) {
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) fail_to(caller, "sync", folder);
  // EINVAL: the file system has no way to sync a folder.
  const int error = fsync(descriptor) == 0 || errno == EINVAL ? 0 : errno;
  close(descriptor);
  if (error != 0) fail_to(caller, "sync", folder, {error, std::generic_category()});
}

}  // namespace thaw::detail
