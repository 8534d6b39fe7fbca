#include "fashion_mnist.h"

#include <algorithm>
#include <array>
#include <memory>
#include <stdexcept>
#include <vector>

#include <ATen/ATen.h>
#include <zlib.h>

namespace resnet {
namespace {

/// An IDX file of bytes: big-endian numbers for the type and each size, then the items.
class IdxFile {
 public:
  IdxFile(std::filesystem::path path, std::vector<int64_t> item_shape)
      : path_(std::move(path)), item_shape_(std::move(item_shape)) {
    if (!std::filesystem::exists(path_)) path_ += ".gz";
    file_.reset(gzopen(path_.c_str(), "rb"));  // Reads plain files too.
    if (!file_) fail("cannot be opened. Debian's dataset-fashion-mnist package has it");
    constexpr int64_t unsigned_bytes = 0x0800;
    if (read_number() != unsigned_bytes + 1 + std::ssize(item_shape_)) {
      fail("is not the IDX file that its name says");
    }
    count_ = read_number();
    if (count_ == 0) fail("is empty");
    for (const int64_t size : item_shape_) {
      if (read_number() != size) fail("has images that are not 28 x 28");
    }
  }

  int64_t count() const { return count_; }

  /// Memory grows with what the file holds, not with what its header claims.
  at::Tensor read(int64_t count) {
    std::vector<int64_t> shape = item_shape_;
    shape.insert(shape.begin(), 0);
    std::vector<at::Tensor> pieces;
    for (int64_t left = count; left > 0; left -= shape[0]) {
      shape[0] = std::min<int64_t>(left, 4096);
      const at::Tensor& piece = pieces.emplace_back(at::empty(shape, at::kByte));
      read_exactly(piece.data_ptr(), piece.nbytes());
    }
    return at::cat(pieces);
  }

  [[noreturn]] void fail(const std::string& cause) const {
    throw std::runtime_error(path_.string() + " " + cause);
  }

 private:
  void read_exactly(void* data, size_t size) {
    if (gzfread(data, 1, size, file_.get()) != size) fail("is cut short or damaged");
  }

  int64_t read_number() {
    std::array<unsigned char, 4> bytes{};
    read_exactly(bytes.data(), bytes.size());
    return int64_t{bytes[0]} << 24 | bytes[1] << 16 | bytes[2] << 8 | bytes[3];
  }

  std::filesystem::path path_;
  std::vector<int64_t> item_shape_;
  std::unique_ptr<gzFile_s, decltype(&gzclose)> file_{nullptr, gzclose};
  int64_t count_ = 0;
};

}  // namespace

Examples read_fashion_mnist(const std::filesystem::path& folder, const std::string& split,
                            int64_t limit) {
  IdxFile images(folder / (split + "-images-idx3-ubyte"), {28, 28});
  IdxFile labels(folder / (split + "-labels-idx1-ubyte"), {});
  if (labels.count() != images.count()) {
    labels.fail(c10::str("has ", labels.count(), " labels for ", images.count(), " images"));
  }
  const int64_t count = std::min(limit, images.count());
  Examples examples{.images = images.read(count).unsqueeze(1) / 255,
                    .labels = labels.read(count).to(at::kLong)};
  if (examples.labels.max().item<int64_t>() >= fashion_classes) labels.fail("has a label above 9");
  return examples;
}

}  // namespace resnet
