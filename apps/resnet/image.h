// Pictures as float tensors of shape [3, height, width], with RGB values from 0 to 1.
// Every failure is a std::runtime_error that names the file.
#pragma once

#include <cstdint>
#include <filesystem>

#include <ATen/core/Tensor.h>

namespace resnet {

/// PNG or JPEG, told apart by content, of at most 100 megapixels. Transparency becomes white, and
/// a JPEG is turned upright as its EXIF data says.
at::Tensor read_image(const std::filesystem::path& path);

void write_png(const std::filesystem::path& path, const at::Tensor& image);

/// Bicubic and antialiased, for [..., height, width]. Values may overshoot their range a little.
at::Tensor resize(const at::Tensor& images, int64_t height, int64_t width);

}  // namespace resnet
