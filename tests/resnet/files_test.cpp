#include <zlib.h>

#include "fashion_mnist.h"
#include "image.h"
#include "support/testing.h"

using thaw::testing::fixture;
using thaw::testing::read_bytes;
using thaw::testing::TempDir;

namespace {

std::string idx_file(const std::vector<uint32_t>& sizes, const std::string& items) {
  std::string bytes{0, 0, 8, static_cast<char>(sizes.size())};
  for (const uint32_t size : sizes) {
    for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(size >> shift);
  }
  return bytes + items;
}

}  // namespace

TEST_CASE("pictures of every kind are read as Pillow reads them") {
  const auto pictures = nlohmann::json::parse(read_bytes(fixture("resnet/pixels.json")));
  CHECK(pictures.size() == 11);
  for (const auto& [name, pixels] : pictures.items()) {
    INFO(name);
    const auto expected = torch::tensor(pixels["values"].get<std::vector<float>>())
                              .view(pixels["shape"].get<std::vector<int64_t>>())
                              .permute({2, 0, 1});
    CHECK_CLOSE(resnet::read_image(fixture("resnet") / name), expected / 255, 1.0 / 255);
  }
}

TEST_CASE("a JPEG's orientation is found behind other segments") {
  const char marker = GENERATE('\xE1', '\xEC', '\xFE');  // XMP's, an editor's, a comment's.
  const TempDir folder;
  const auto plain = fixture("resnet/turned6.jpg");
  const auto bytes = read_bytes(plain).insert(2, {'\xFF', marker, 0, 4, 'h', 'i'});
  CHECK_SAME(resnet::read_image(folder.write("a.jpg", bytes)), resnet::read_image(plain));
}

TEST_CASE("a written picture reads back, whatever its file is called") {
  const TempDir folder;
  torch::manual_seed(0);
  const auto image = torch::randint(256, {3, 4, 7}) / 255;
  resnet::write_png(folder / "new/picture.jpg", image);
  CHECK_SAME(resnet::read_image(folder / "new/picture.jpg"), image);
}

TEST_CASE("a broken picture is an error that names the file and the cause") {
  const TempDir folder;
  CHECK_FAILS(resnet::read_image(folder / "absent.png"), "absent.png: No such file");
  CHECK_FAILS(resnet::read_image(folder.path()), "it is a folder");
  CHECK_FAILS(resnet::read_image(folder.write("a.png", "<html>")), "neither PNG nor JPEG");
  for (const char* name : {"resnet/rgb.png", "resnet/turned6.jpg"}) {
    const std::string whole = read_bytes(fixture(name));
    for (size_t size = 0; size + 20 < whole.size(); ++size) {
      INFO(name << " cut to " << size);
      CHECK_FAILS(resnet::read_image(folder.write("cut", whole.substr(0, size))), "cannot read");
    }
  }
  std::string huge = read_bytes(fixture("resnet/turned6.jpg"));
  huge.replace(huge.find("\xFF\xC0") + 5, 4, "\xF0\x01\xF0\x01");
  CHECK_FAILS(resnet::read_image(folder.write("huge.jpg", huge)), "more than 100 megapixels");
}

TEST_CASE("Fashion-MNIST is read from plain and gzipped files, and broken ones are named") {
  const TempDir folder;
  const auto read = [&](int64_t limit) {
    return resnet::read_fashion_mnist(folder.path(), "train", limit);
  };
  CHECK_FAILS(read(2), "train-images-idx3-ubyte.gz cannot be opened");

  const std::string pixels = std::string(784, '\x33') + std::string(784, '\xFF');
  const std::string images = idx_file({2, 28, 28}, pixels);
  gzFile zipped = gzopen((folder / "train-images-idx3-ubyte.gz").c_str(), "wb");
  gzfwrite(images.data(), 1, images.size(), zipped);
  gzclose(zipped);
  const char* labels = "train-labels-idx1-ubyte";
  folder.write(labels, idx_file({2}, "\x09\x04"));
  CHECK_SAME(read(100).labels, torch::tensor({9, 4}));
  CHECK_SAME(read(1).images, torch::full({1, 1, 28, 28}, 0.2F));

  folder.write(labels, idx_file({3}, "\x01\x02\x03"));
  CHECK_FAILS(read(2), "has 3 labels for 2 images");
  folder.write(labels, idx_file({2}, "\x01\x0A"));
  CHECK_FAILS(read(2), "has a label above 9");
  folder.write(labels, images);
  CHECK_FAILS(read(2), "is not the IDX file that its name says");
  folder.write(labels, idx_file({4'000'000'000}, "\x01"));
  folder.write("train-images-idx3-ubyte", idx_file({4'000'000'000, 28, 28}, pixels));
  CHECK_FAILS(read(4'000'000'000), "is cut short");
}
