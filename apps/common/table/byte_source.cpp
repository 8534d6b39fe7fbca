// By descriptors, since a C++ stream cannot say whether a read would wait.
#include "table/byte_source.h"

#include <cerrno>
#include <cstring>

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include "table/formats.h"

namespace finetune {

namespace {

class Descriptor final : public ByteSource {
 public:
  explicit Descriptor(const std::filesystem::path& file)
      : descriptor_(file == "-" ? dup(STDIN_FILENO) : open(file.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (descriptor_ < 0) throw DataError(file.string(), 0, std::strerror(errno));
  }
  ~Descriptor() override { close(descriptor_); }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  std::string read() override {
    std::string bytes(size_t{1} << 18, '\0');
    ssize_t count = 0;
    while ((count = ::read(descriptor_, bytes.data(), bytes.size())) < 0) {
      if (errno != EINTR && errno != EAGAIN) throw BadLine(0, std::strerror(errno));
      is_ready(std::chrono::seconds(1));
    }
    bytes.resize(static_cast<size_t>(count));
    return bytes;
  }

  bool is_ready(std::chrono::milliseconds patience) override {
    pollfd wanted{.fd = descriptor_, .events = POLLIN};
    return poll(&wanted, 1, static_cast<int>(patience.count())) > 0;
  }

  std::optional<uint64_t> size() const override {
    struct stat status{};
    if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
    return status.st_size;
  }

 private:
  int descriptor_;
};

}  // namespace

std::unique_ptr<ByteSource> open_bytes(const std::filesystem::path& file) {
  std::error_code unknown;
  if (std::filesystem::is_directory(file, unknown)) {
    throw DataError(file.string(), 0, "this is a folder, not a file");
  }
  return std::make_unique<Descriptor>(file);
}

}  // namespace finetune
