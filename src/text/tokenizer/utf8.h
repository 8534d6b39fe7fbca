// Stepping through UTF-8, and the classes of characters that the tokenizers share.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

namespace thaw::detail::tokenizing {

inline constexpr std::string_view replacement_character = "\uFFFD";

bool is_ascii(std::string_view text);
bool is_utf8(std::string_view text);
/// The length of the character at `at`, or 0 if the bytes there are none.
size_t character_length(std::string_view text, size_t at);
/// With U+FFFD for each byte that belongs to no character.
std::string repair_utf8(std::string_view text);
/// The same, but a character that is cut short becomes one U+FFFD, as in Rust and Python.
std::string repair_sequences(std::string_view text);
/// How many bytes at the end of `text` are the start of a character that is cut short.
size_t incomplete_end(std::string_view text);

inline bool is_continuation_byte(char byte) {
  return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80U;
}

/// Also true at the end of the text.
inline bool starts_character(std::string_view text, size_t at) {
  return at == text.size() || !is_continuation_byte(text[at]);
}

inline int64_t count_characters(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return !is_continuation_byte(byte); });
}

/// The character at `at`, which moves past it. `text` must be valid.
/// Not utf8proc_iterate, which is slower since it checks the bytes again.
inline char32_t next_character(std::string_view text, size_t& at) {
  const auto lead = static_cast<unsigned char>(text[at++]);
  if (lead < 0x80) return lead;
  const unsigned extra = lead >= 0xF0 ? 3 : lead >= 0xE0 ? 2 : 1;
  char32_t character = lead & (0x3FU >> extra);
  for (unsigned i = 0; i < extra; ++i) {
    character = character << 6U | (static_cast<unsigned char>(text[at++]) & 0x3FU);
  }
  return character;
}

void append_character(std::string& text, char32_t character);

/// Unicode's White_Space.
bool is_white_space(char32_t character);

std::string_view without_leading_space(std::string_view text);
std::string_view without_trailing_space(std::string_view text);

/// Whether no letter, mark, digit or underscore touches text[begin, end).
bool stands_alone(std::string_view text, size_t begin, size_t end);

/// An empty `from` is nowhere.
std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

}  // namespace thaw::detail::tokenizing
