#include "core/checksum.h"

#include <cerrno>
#include <fstream>
#include <iomanip>
#include <system_error>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "core/messages.h"

namespace thaw::detail {
namespace {

std::string in_hexadecimal(XXH128_hash_t hash) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  text << std::hex << std::setfill('0') << std::setw(16) << hash.high64 << std::setw(16)
       << hash.low64;
  return text.str();
}

}  // namespace

std::string checksum(std::string_view bytes) {
  return in_hexadecimal(XXH3_128bits(bytes.data(), bytes.size()));
}

std::string file_checksum(std::string_view caller, const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  XXH3_state_t state;
  XXH3_INITSTATE(&state);
  XXH3_128bits_reset(&state);
  std::vector<char> block(size_t{1} << 18);
  while (file.read(block.data(), std::ssize(block)).gcount() > 0) {
    XXH3_128bits_update(&state, block.data(), file.gcount());
  }
  if (!file.eof()) {
    fail(caller, "cannot read ", path, ": ", std::generic_category().message(errno), ".");
  }
  return in_hexadecimal(XXH3_128bits_digest(&state));
}

}  // namespace thaw::detail
