#include "table/unicode.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <memory>

#include <utf8proc.h>

#include "table/formats.h"

namespace finetune {

namespace {

using namespace std::string_view_literals;

struct Encoding {
  std::string_view mark;
  size_t unit_bytes;
  bool big_endian;
};

// UTF-32 goes first, because its little-endian mark starts like that of UTF-16.
constexpr Encoding marked_encodings[] = {
    {"\xFF\xFE\0\0"sv, 4, false}, {"\0\0\xFE\xFF"sv, 4, true}, {"\xFF\xFE", 2, false},
    {"\xFE\xFF", 2, true},        {"\xEF\xBB\xBF", 1, false},
};

Encoding detect_encoding(std::string_view bytes) {
  for (const auto& encoding : marked_encodings) {
    if (bytes.starts_with(encoding.mark)) return encoding;
  }
  // Without a mark, UTF-16 shows in the zero halves of the header's ASCII letters.
  if (bytes.size() >= 4 && (bytes[0] == 0) != (bytes[1] == 0) &&
      (bytes[2] == 0) != (bytes[3] == 0)) {
    return {"", 2, bytes[0] == 0};
  }
  return {"", 1, false};
}

// The take_ functions remove one character from the front. A broken one is negative.
int32_t take_utf8(std::string_view& bytes) {
  int32_t character = -1;
  const auto size = utf8proc_iterate(reinterpret_cast<const uint8_t*>(bytes.data()),
                                     std::ssize(bytes), &character);
  bytes.remove_prefix(size > 0 ? static_cast<size_t>(size) : 1);
  return character;
}

int32_t take_unit(std::string_view& bytes, const Encoding& encoding) {
  if (bytes.size() < encoding.unit_bytes) return -1;
  uint32_t unit = 0;
  for (size_t i = 0; i < encoding.unit_bytes; ++i) {
    const auto byte = bytes[encoding.big_endian ? i : encoding.unit_bytes - 1 - i];
    unit = unit << 8 | static_cast<uint8_t>(byte);
  }
  bytes.remove_prefix(encoding.unit_bytes);
  return static_cast<int32_t>(unit);
}

int32_t take_character(std::string_view& bytes, const Encoding& encoding) {
  if (encoding.unit_bytes == 1) return take_utf8(bytes);
  const int32_t first = take_unit(bytes, encoding);
  if (encoding.unit_bytes == 2 && first >= 0xD800 && first < 0xDC00) {
    const int32_t second = take_unit(bytes, encoding);
    if (second < 0xDC00 || second >= 0xE000) return -1;
    return 0x10000 + ((first - 0xD800) << 10) + (second - 0xDC00);
  }
  return utf8proc_codepoint_valid(first) ? first : -1;
}

void append_utf8(std::string& text, int32_t character) {
  std::array<uint8_t, 4> bytes{};
  const auto size = utf8proc_encode_char(character, bytes.data());
  text.append(reinterpret_cast<const char*>(bytes.data()), static_cast<size_t>(size));
}

// Text that utf8proc refuses comes back as it was.
std::string map_text(std::string_view text, int options) {
  // Ordering a run of accents takes quadratic time, and no real name or label is this long.
  if (text.size() > 1024) return std::string(text);
  uint8_t* mapped = nullptr;
  const auto size = utf8proc_map(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text),
                                 &mapped, static_cast<utf8proc_option_t>(options));
  const std::unique_ptr<uint8_t, decltype(&std::free)> owner(mapped, std::free);
  if (size < 0) return std::string(text);
  return {reinterpret_cast<const char*>(mapped), static_cast<size_t>(size)};
}

}  // namespace

std::string decode_text(std::string_view bytes) {
  const auto encoding = detect_encoding(bytes);
  bytes.remove_prefix(encoding.mark.size());
  std::string text;
  text.reserve(bytes.size() / encoding.unit_bytes);
  for (int32_t previous = 0; !bytes.empty();) {
    const int32_t character = take_character(bytes, encoding);
    if (character < 0) {
      throw BadLine(static_cast<size_t>(std::ranges::count(text, '\n')) + 1,
                    "this line is not valid UTF-" + std::to_string(8 * encoding.unit_bytes) +
                        "; save the file as UTF-8 (in Excel, as \"CSV UTF-8\")");
    }
    if (character != '\n' || previous != '\r')
      append_utf8(text, character == '\r' ? '\n' : character);
    previous = character;
  }
  return text;
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view spaces[] = {" ",      "\t",     "\n",     "\r",
                                         "\u00A0", "\u200B", "\u3000", "\uFEFF"};
  for (size_t before = 0; before != text.size();) {
    before = text.size();
    for (const auto space : spaces) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

std::string compose_accents(std::string_view text) {
  return map_text(text, UTF8PROC_STABLE | UTF8PROC_COMPOSE);
}

std::string fold_case(std::string_view text) {
  return map_text(text, UTF8PROC_COMPOSE | UTF8PROC_CASEFOLD);
}

std::string fold_name(std::string_view name) {
  auto folded = fold_case(trim(name));
  std::erase_if(folded, [](char c) { return c == ' ' || c == '_' || c == '-'; });
  return folded;
}

std::string in_quotes(std::string_view text) {
  constexpr int max_characters = 60;
  std::string shown = "\"";
  for (int count = 0; count < max_characters && !text.empty(); ++count) {
    const int32_t character = take_utf8(text);
    if (character < 0) {
      shown += '?';
    } else if (utf8proc_category(character) == UTF8PROC_CATEGORY_CC) {
      std::array<char, 16> escape{};
      std::snprintf(escape.data(), escape.size(), "\\x%02X", static_cast<unsigned>(character));
      shown += escape.data();
    } else {
      append_utf8(shown, character);
    }
  }
  return shown + (text.empty() ? "\"" : "...\"");
}

}  // namespace finetune
