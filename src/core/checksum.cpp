#include "core/checksum.h"

#include <cinttypes>
#include <cstdio>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "core/files.h"

namespace thaw::detail {
namespace {

std::string in_hexadecimal(XXH128_hash_t hash) {
  char digits[33];
  std::snprintf(digits, sizeof digits, "%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
  return digits;
}

}  // namespace

std::string checksum(std::string_view bytes) {
  return in_hexadecimal(XXH3_128bits(bytes.data(), bytes.size()));
}

std::string file_checksum(std::string_view caller, const std::filesystem::path& path) {
  XXH3_state_t state;
  XXH3_INITSTATE(&state);
  XXH3_128bits_reset(&state);
  read_blocks(caller, path, [&](std::string_view block) {
    XXH3_128bits_update(&state, block.data(), block.size());
  });
  return in_hexadecimal(XXH3_128bits_digest(&state));
}

}  // namespace thaw::detail
