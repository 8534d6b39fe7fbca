#include "text/tokenizer/stages/byte_level.h"

#include <array>

#include "text/tokenizer/utf8.h"

namespace thaw::detail::tokenizing {
namespace {

/// Printable bytes stand for themselves, and the 68 others take the characters from U+0100 on.
constexpr auto character_of_byte = [] {
  std::array<char32_t, 256> characters{};
  char32_t spare = 0x100;
  for (char32_t byte = 0; byte < characters.size(); ++byte) {
    const bool is_printable = (byte > ' ' && byte <= '~') || (byte > 0xA0 && byte != 0xAD);
    characters[byte] = is_printable ? byte : spare++;
  }
  return characters;
}();

constexpr auto byte_of_character = [] {
  std::array<int, 0x100 + 68> bytes{};
  bytes.fill(-1);
  for (int byte = 0; byte < 256; ++byte) bytes[character_of_byte[byte]] = byte;
  return bytes;
}();

}  // namespace

void spell_bytes(const Text& source, ByteRange range, Text& result) {
  for (size_t at = range.begin; at < range.end; ++at) {
    result.put(character_of_byte[static_cast<unsigned char>(source.bytes[at])], source, at);
  }
}

std::optional<std::string> spelt_bytes(std::string_view token) {
  if (!is_utf8(token)) return std::nullopt;
  std::string bytes;
  for (size_t at = 0; at < token.size();) {
    const char32_t character = next_character(token, at);
    if (character >= byte_of_character.size() || byte_of_character[character] < 0) return {};
    bytes += static_cast<char>(byte_of_character[character]);
  }
  return bytes;
}

}  // namespace thaw::detail::tokenizing
