// Bytes as they come, from a file or a pipe.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

namespace finetune {

class ByteSource {
 public:
  virtual ~ByteSource() = default;

  /// Some more bytes, and none at the end. A failure is a BadLine.
  virtual std::string read() = 0;
  /// Whether read() would return at once, or does after at most this long.
  virtual bool is_ready(std::chrono::milliseconds patience) = 0;
  /// Of all its bytes, unless it is a pipe.
  virtual std::optional<uint64_t> size() const { return std::nullopt; }
};

/// Standard input if `file` is "-". A DataError if it cannot be opened.
std::unique_ptr<ByteSource> open_bytes(const std::filesystem::path& file);

}  // namespace finetune
