#include "exif.h"

namespace resnet {
namespace {

/// An unsigned number of `size` bytes, or 0 if it lies past the end.
size_t number_at(std::string_view bytes, size_t offset, size_t size, bool big_endian = true) {
  if (offset + size > bytes.size()) return 0;
  size_t number = 0;
  for (size_t i = 0; i < size; ++i) {
    number =
        number << 8 | static_cast<unsigned char>(bytes[offset + (big_endian ? i : size - 1 - i)]);
  }
  return number;
}

/// EXIF data is a TIFF file: a byte order, then the offset of a counted list of 12-byte entries.
int tiff_orientation(std::string_view tiff) {
  constexpr size_t orientation_tag = 0x0112;
  const bool big_endian = tiff.starts_with("MM");
  const size_t list = number_at(tiff, 4, 4, big_endian);
  for (size_t i = 0; i < number_at(tiff, list, 2, big_endian); ++i) {
    const size_t entry = list + 2 + 12 * i;
    if (number_at(tiff, entry, 2, big_endian) != orientation_tag) continue;
    const size_t value = number_at(tiff, entry + 8, 2, big_endian);
    if (value >= 1 && value <= 8) return static_cast<int>(value);
  }
  return 1;
}

}  // namespace

int exif_orientation(std::string_view jpeg) {
  constexpr std::string_view exif("Exif\0\0", 6);
  constexpr size_t app1 = 0xFFE1;
  constexpr size_t start_of_scan = 0xFFDA;
  for (size_t at = 2; at + 4 <= jpeg.size() && number_at(jpeg, at, 2) != start_of_scan;) {
    const size_t length = number_at(jpeg, at + 2, 2);  // Counts its own two bytes.
    const std::string_view body = jpeg.substr(at + 4, length - 2);
    if (number_at(jpeg, at, 2) == app1 && body.starts_with(exif)) {
      return tiff_orientation(body.substr(exif.size()));
    }
    at += 2 + length;
  }
  return 1;
}

}  // namespace resnet
