#include "text/tokenizer/utf8.h"

#include <array>

#include <utf8proc.h>

namespace thaw::detail {
namespace {

/// The length of the character at `at`, or 0 if the bytes there are none.
size_t valid_length(std::string_view text, size_t at) {
  if (static_cast<unsigned char>(text[at]) < 0x80) return 1;
  utf8proc_int32_t character = 0;
  const auto length = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(&text[at]),
                                       static_cast<utf8proc_ssize_t>(text.size() - at), &character);
  return length > 0 ? static_cast<size_t>(length) : 0;
}

bool is_word_character(std::string_view text, size_t at) {
  const auto category = utf8proc_category(static_cast<int32_t>(next_character(text, at)));
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC;
}

}  // namespace

bool is_utf8(std::string_view text) {
  for (size_t at = 0; at < text.size();) {
    const size_t length = valid_length(text, at);
    if (length == 0) return false;
    at += length;
  }
  return true;
}

std::string repair_utf8(std::string_view text) {
  std::string repaired;
  repaired.reserve(text.size());
  for (size_t at = 0; at < text.size();) {
    const size_t length = valid_length(text, at);
    repaired += length > 0 ? text.substr(at, length) : "\uFFFD";
    at += length > 0 ? length : 1;
  }
  return repaired;
}

void append_character(std::string& text, char32_t character) {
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
  std::string result;
  for (size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return result.append(text);
}

}  // namespace thaw::detail
