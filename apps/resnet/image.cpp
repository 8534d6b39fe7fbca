#include "image.h"

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <iterator>
#include <memory>
#include <stdexcept>
#include <string>

#include <ATen/ATen.h>
#include <jpeglib.h>
#include <libexif/exif-data.h>
#include <png.h>
#include <torch/nn/functional/upsampling.h>
#include <turbojpeg.h>

namespace resnet {
namespace {

at::Tensor allocate_pixels(int64_t height, int64_t width, int64_t channels) {
  if (height * width > 100'000'000) {
    throw std::runtime_error(c10::str(width, " x ", height, " is more than 100 megapixels"));
  }
  return at::empty({height, width, channels}, at::kByte);
}

at::Tensor decode_png(const std::string& bytes) {
  png_image png{.version = PNG_IMAGE_VERSION};
  const std::unique_ptr<png_image, decltype(&png_image_free)> release(&png, png_image_free);
  if (!png_image_begin_read_from_memory(&png, bytes.data(), bytes.size())) {
    throw std::runtime_error(c10::str("the PNG is damaged: ", png.message));
  }
  png.format = PNG_FORMAT_RGB;
  png.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;
  at::Tensor pixels = allocate_pixels(png.height, png.width, 3);
  const png_color white{255, 255, 255};
  if (!png_image_finish_read(&png, &white, pixels.data_ptr(), 0, nullptr)) {
    throw std::runtime_error(c10::str("the PNG is damaged: ", png.message));
  }
  return pixels;
}

/// From 1, upright, to 8. The JPEG must have been decoded, since libjpeg exits on a broken one.
int exif_orientation(const unsigned char* jpeg, size_t size) {
  jpeg_error_mgr errors{};
  jpeg_decompress_struct reader{.err = jpeg_std_error(&errors)};
  jpeg_create_decompress(&reader);
  jpeg_mem_src(&reader, jpeg, size);
  jpeg_save_markers(&reader, JPEG_APP0 + 1, 0xFFFF);  // libexif's own search stops at a comment.
  jpeg_read_header(&reader, TRUE);
  int orientation = 0;
  for (auto* part = reader.marker_list; part != nullptr && orientation == 0; part = part->next) {
    ExifData* exif = exif_data_new_from_data(part->data, part->data_length);
    const ExifEntry* tag = exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
    if (tag && tag->size >= 2)
      orientation = exif_get_short(tag->data, exif_data_get_byte_order(exif));
    exif_data_unref(exif);
  }
  jpeg_destroy_decompress(&reader);
  return orientation >= 1 && orientation <= 8 ? orientation : 1;
}

/// Orientations 5 to 8 are 1 to 4 after a transposition.
at::Tensor turn_upright(at::Tensor pixels, int orientation) {
  if (orientation > 4) pixels = pixels.transpose(0, 1);
  const int mirror = (orientation - 1) % 4;
  if (mirror == 1 || mirror == 2) pixels = pixels.flip(1);
  if (mirror == 2 || mirror == 3) pixels = pixels.flip(0);
  return pixels;
}

at::Tensor decode_jpeg(const std::string& bytes) {
  const std::unique_ptr<void, decltype(&tjDestroy)> decoder(tjInitDecompress(), tjDestroy);
  const auto check = [&](int status) {
    if (status == 0) return;
    throw std::runtime_error(c10::str("the JPEG is damaged: ", tjGetErrorStr2(decoder.get())));
  };
  const auto* data = reinterpret_cast<const unsigned char*>(bytes.data());
  int width = 0;
  int height = 0;
  int subsampling = 0;
  int colours = 0;
  check(tjDecompressHeader3(decoder.get(), data, bytes.size(), &width, &height, &subsampling,
                            &colours));
  const bool cmyk = colours == TJCS_CMYK || colours == TJCS_YCCK;
  at::Tensor pixels = allocate_pixels(height, width, cmyk ? 4 : 3);
  check(tjDecompress2(decoder.get(), data, bytes.size(), pixels.data_ptr<uint8_t>(), width, 0,
                      height, cmyk ? TJPF_CMYK : TJPF_RGB, 0));
  // CMYK is stored inverted, so each colour is the light that its ink and the black let through.
  if (cmyk) pixels = pixels.slice(2, 0, 3) * (pixels.slice(2, 3) / 255);
  return turn_upright(pixels, exif_orientation(data, bytes.size()));
}

at::Tensor decode_file(const std::filesystem::path& path) {
  if (std::filesystem::is_directory(path)) throw std::runtime_error("it is a folder");
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error(std::strerror(errno));
  std::string bytes(2, '\0');
  file.read(bytes.data(), 2);
  const bool is_png = bytes == "\x89P";
  if (!is_png && bytes != "\xFF\xD8") throw std::runtime_error("it is neither PNG nor JPEG");
  bytes.append(std::istreambuf_iterator<char>(file), {});
  return is_png ? decode_png(bytes) : decode_jpeg(bytes);
}

}  // namespace

at::Tensor read_image(const std::filesystem::path& path) {
  try {
    return decode_file(path).permute({2, 0, 1}) / 255;
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(c10::str("cannot read ", path.string(), ": ", error.what()));
  }
}

void write_png(const std::filesystem::path& path, const at::Tensor& image) {
  const at::Tensor pixels =
      (image.clamp(0, 1) * 255).round().to(at::kCPU, at::kByte).permute({1, 2, 0}).contiguous();
  png_image png{.version = PNG_IMAGE_VERSION,
                .width = static_cast<png_uint_32>(pixels.size(1)),
                .height = static_cast<png_uint_32>(pixels.size(0)),
                .format = PNG_FORMAT_RGB};
  if (path.has_parent_path()) std::filesystem::create_directories(path.parent_path());
  if (!png_image_write_to_file(&png, path.c_str(), 0, pixels.data_ptr(), 0, nullptr)) {
    throw std::runtime_error(c10::str("cannot write ", path.string(), ": ", png.message));
  }
}

at::Tensor resize(const at::Tensor& images, int64_t height, int64_t width) {
  std::vector<int64_t> shape = images.sizes().vec();
  shape.end()[-2] = height;
  shape.end()[-1] = width;
  const at::Tensor planes = images.reshape({-1, 1, images.size(-2), images.size(-1)});
  const auto options = torch::nn::functional::InterpolateFuncOptions()
                           .size(std::vector{height, width})
                           .mode(torch::kBicubic)
                           .align_corners(false)
                           .antialias(true);
  return torch::nn::functional::interpolate(planes, options).reshape(shape);
}

}  // namespace resnet
