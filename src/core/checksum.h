// The 128-bit XXH3 of some bytes, in the hexadecimal that `xxh128sum` prints.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include <thaw/core/api.h>

namespace thaw::detail {

THAW_API std::string checksum(std::string_view bytes);
THAW_API std::string file_checksum(std::string_view caller, const std::filesystem::path& path);

}  // namespace thaw::detail
