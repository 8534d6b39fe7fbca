#include "core/files.h"

#include <atomic>
#include <cerrno>
#include <fstream>
#include <system_error>
#include <utility>

#include <fcntl.h>
#include <unistd.h>

#include "core/messages.h"

namespace thaw::detail {

namespace fs = std::filesystem;

namespace {

std::string errno_text() { return std::generic_category().message(errno); }

void append_utf8(char32_t code, std::string& text) {
  const int continuations = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  constexpr unsigned char lead[] = {0x00, 0xC0, 0xE0, 0xF0};
  text += static_cast<char>(lead[continuations] | (code >> (6 * continuations)));
  for (int i = continuations - 1; i >= 0; --i) {
    text += static_cast<char>(0x80 | ((code >> (6 * i)) & 0x3F));
  }
}

std::string from_utf16(std::string_view bytes, bool little_endian) {
  const auto unit = [&](size_t at) -> char32_t {
    const auto byte = [&](bool second) { return static_cast<unsigned char>(bytes[at + second]); };
    return byte(little_endian) << 8 | byte(!little_endian);
  };
  std::string text;
  for (size_t at = 0; at + 1 < bytes.size(); at += 2) {
    char32_t code = unit(at);
    if ((code & 0xFC00) == 0xD800 && at + 3 < bytes.size() && (unit(at + 2) & 0xFC00) == 0xDC00) {
      at += 2;
      code = 0x10000 + ((code & 0x3FF) << 10 | (unit(at) & 0x3FF));
    }
    append_utf8((code & 0xFFFFF800) == 0xD800 ? U'\uFFFD' : code, text);
  }
  return text;
}

}  // namespace

std::string read_file(std::string_view caller, const fs::path& path, size_t max_bytes) {
  std::error_code error;
  const auto size = fs::file_size(path, error);
  if (error) fail(caller, "cannot read ", path, ": ", error.message(), ".");
  if (size > max_bytes) {
    fail(caller, path, " has ", with_commas(static_cast<int64_t>(size)), " bytes; the limit is ",
         with_commas(static_cast<int64_t>(max_bytes)), ".");
  }
  std::string bytes(size, '\0');
  std::ifstream file(path, std::ios::binary);
  if (!file.read(bytes.data(), static_cast<std::streamsize>(size))) {
    fail(caller, "cannot read ", path, ": ", errno_text(), ".");
  }
  return bytes;
}

std::string decode_text(std::string bytes) {
  const std::string_view view = bytes;
  if (view.starts_with("\xEF\xBB\xBF")) return bytes.substr(3);
  if (view.starts_with("\xFF\xFE")) return from_utf16(view.substr(2), true);
  if (view.starts_with("\xFE\xFF")) return from_utf16(view.substr(2), false);
  // Without a mark, UTF-16 shows in the zero half of a leading ASCII character.
  if (view.size() >= 2 && (view[0] == '\0') != (view[1] == '\0')) {
    return from_utf16(view, view[1] == '\0');
  }
  return bytes;
}

AtomicFile::AtomicFile(std::string_view caller, fs::path path)
    : caller_(caller), path_(std::move(path)) {
  const auto folder = fs::absolute(path_).parent_path();
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) fail(caller_, "cannot create ", folder, ": ", error.message(), ".");
  static std::atomic<uint64_t> count = 0;
  do {
    temporary_ = folder / concat(".thaw-", getpid(), "-", count++, ".tmp");
    descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  } while (descriptor_ < 0 && errno == EEXIST);
  if (descriptor_ < 0) fail_with_errno();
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
      fail_with_errno();
    }
  }
}

void AtomicFile::commit() {
  if (fsync(descriptor_) != 0 || ::rename(temporary_.c_str(), path_.c_str()) != 0)
    fail_with_errno();
  sync_folder(caller_, std::exchange(temporary_, {}).parent_path());
}

void AtomicFile::fail_with_errno() const {
  fail(caller_, "cannot write ", path_, ": ", errno_text(), ".");
}

void write_file(std::string_view caller, const fs::path& path, std::string_view bytes) {
  AtomicFile file(caller, path);
  file.write(bytes);
  file.commit();
}

void sync_folder(std::string_view caller, const fs::path& folder) {
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  // EINVAL: the file system has no way to sync a folder.
  const bool synced = descriptor >= 0 && (fsync(descriptor) == 0 || errno == EINVAL);
  const std::string reason = errno_text();
  if (descriptor >= 0) close(descriptor);
  if (!synced) fail(caller, "cannot sync ", folder, ": ", reason, ".");
}

}  // namespace thaw::detail
