#include "text/tokenizer/utf8.h"

#include <array>

#include <utf8proc.h>

namespace thaw::detail::tokenizing {
namespace {

/// How many bytes from `at` on are the start of some character, if they are not a whole one.
size_t incomplete_length(std::string_view text, size_t at) {
  for (size_t length = std::min<size_t>(3, text.size() - at); length > 0; --length) {
    for (const char filler : {'\x80', '\xBF'}) {
      std::string completed(text.substr(at, length));
      completed.resize(4, filler);
      if (character_length(completed, 0) > length) return length;
    }
  }
  return 0;
}

/// skipped(at) says how many bytes one U+FFFD stands for.
template <class Skipped>
std::string repair(std::string_view text, const Skipped& skipped) {
  std::string repaired;
  repaired.reserve(text.size());
  for (size_t at = 0; at < text.size();) {
    const size_t length = character_length(text, at);
    repaired += length > 0 ? text.substr(at, length) : replacement_character;
    at += length > 0 ? length : skipped(at);
  }
  return repaired;
}

bool is_word_character(std::string_view text, size_t at) {
  const char32_t character = next_character(text, at);
  const auto category = utf8proc_category(static_cast<int32_t>(character));
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC || character == 0x200C || character == 0x200D;
}

}  // namespace

size_t character_length(std::string_view text, size_t at) {
  if (static_cast<unsigned char>(text[at]) < 0x80) return 1;
  utf8proc_int32_t character = 0;
  const auto length = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(&text[at]),
                                       static_cast<utf8proc_ssize_t>(text.size() - at), &character);
  return length > 0 ? static_cast<size_t>(length) : 0;
}

bool is_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; });
}

bool is_utf8(std::string_view text) {
  for (size_t at = 0; at < text.size();) {
    const size_t length = character_length(text, at);
    if (length == 0) return false;
    at += length;
  }
  return true;
}

std::string repair_utf8(std::string_view text) {
  return repair(text, [](size_t /*at*/) { return size_t{1}; });
}

std::string repair_sequences(std::string_view text) {
  return repair(text, [&](size_t at) { return std::max<size_t>(1, incomplete_length(text, at)); });
}

size_t incomplete_end(std::string_view text) {
  for (size_t length = 1; length <= std::min<size_t>(3, text.size()); ++length) {
    if (incomplete_length(text, text.size() - length) == length) return length;
  }
  return 0;
}

void append_character(std::string& text, char32_t character) {
  if (character < 0x80) return text.push_back(static_cast<char>(character));
  std::array<utf8proc_uint8_t, 4> bytes{};
  const auto length = utf8proc_encode_char(static_cast<int32_t>(character), bytes.data());
  text.append(reinterpret_cast<const char*>(bytes.data()), static_cast<size_t>(length));
}

bool is_white_space(char32_t character) {
  if (character <= 0x85) {
    return character == ' ' || (character >= '\t' && character <= '\r') || character == 0x85;
  }
  const auto category = utf8proc_category(static_cast<int32_t>(character));
  return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

std::string_view without_leading_space(std::string_view text) {
  for (size_t at = 0; !text.empty() && is_white_space(next_character(text, at)); at = 0) {
    text.remove_prefix(at);
  }
  return text;
}

std::string_view without_trailing_space(std::string_view text) {
  while (!text.empty()) {
    size_t last = text.size() - 1;
    while (is_continuation_byte(text[last])) --last;
    if (size_t at = last; !is_white_space(next_character(text, at))) break;
    text = text.substr(0, last);
  }
  return text;
}

bool stands_alone(std::string_view text, size_t begin, size_t end) {
  if (end < text.size() && is_word_character(text, end)) return false;
  if (begin == 0) return true;
  size_t previous = begin - 1;
  while (is_continuation_byte(text[previous])) --previous;
  return !is_word_character(text, previous);
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  if (from.empty()) return std::string(text);
  std::string result;
  for (size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return result.append(text);
}

}  // namespace thaw::detail::tokenizing
