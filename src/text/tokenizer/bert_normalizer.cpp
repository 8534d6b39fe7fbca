#include "text/tokenizer/bert_normalizer.h"

#include <algorithm>
#include <array>
#include <span>
#include <utility>
#include <vector>

#include <utf8proc.h>

#include "text/tokenizer/utf8.h"

namespace thaw::detail {
namespace {

bool is_ideograph(char32_t c) {
  // Extension E starts at U+2B820. Hugging Face's tokenizers start it at U+2B920, and they decide.
  return (c >= 0x3400 && c <= 0x4DBF) || (c >= 0x4E00 && c <= 0x9FFF) ||
         (c >= 0xF900 && c <= 0xFAFF) || (c >= 0x20000 && c <= 0x2A6DF) ||
         (c >= 0x2A700 && c <= 0x2B81F) || (c >= 0x2B920 && c <= 0x2CEAF) ||
         (c >= 0x2F800 && c <= 0x2FA1F);
}

bool is_dropped(char32_t character) {
  const auto category = utf8proc_category(static_cast<int32_t>(character));
  return character == 0xFFFD || category == UTF8PROC_CATEGORY_CC ||
         category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_CO;
}

/// Collects normalised text, one character at a time.
class NormalizedText {
 public:
  NormalizedText(size_t capacity, bool lowercase) : lowercase_(lowercase) {
    text_.reserve(capacity);
  }

  void add_ascii(char c) {
    flush_marks();
    text_ += lowercase_ && c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  }

  void add(char32_t character) {
    if (lowercase_ && character == U'İ') {  // The one letter whose lower case is two characters.
      text_ += "i\u0307";
      return;
    }
    const auto code = static_cast<int32_t>(character);
    append_character(text_, static_cast<char32_t>(lowercase_ ? utf8proc_tolower(code) : code));
  }

  /// Adds the canonical decomposition, less its non-spacing marks.
  void add_without_accents(char32_t character) {
    std::array<utf8proc_int32_t, 8> parts{};
    const auto count = utf8proc_decompose_char(static_cast<int32_t>(character), parts.data(),
                                               parts.size(), UTF8PROC_DECOMPOSE, nullptr);
    for (const int32_t part : std::span(parts).first(static_cast<size_t>(count))) {
      const utf8proc_property_t& property = *utf8proc_get_property(part);
      if (property.combining_class == 0) flush_marks();
      if (property.category == UTF8PROC_CATEGORY_MN) continue;
      if (property.combining_class == 0) {
        add(static_cast<char32_t>(part));
      } else {
        marks_.emplace_back(property.combining_class, part);
      }
    }
  }

  std::string finish() && {
    flush_marks();
    return std::move(text_);
  }

 private:
  using Mark = std::pair<int, char32_t>;  // Combining class and character.

  /// Decomposition orders each run of marks by class.
  void flush_marks() {
    if (marks_.empty()) return;
    std::ranges::stable_sort(marks_, {}, &Mark::first);
    for (const Mark& mark : marks_) add(mark.second);
    marks_.clear();
  }

  bool lowercase_;
  std::string text_;
  std::vector<Mark> marks_;
};

}  // namespace

std::string BertNormalizer::operator()(std::string_view text) const {
  const bool strip = strip_accents.value_or(lowercase);
  NormalizedText result(text.size(), lowercase);
  for (size_t at = 0; at < text.size();) {
    const char32_t character = next_character(text, at);
    if (character >= ' ' && character <= '~') {
      result.add_ascii(static_cast<char>(character));
      continue;
    }
    const bool is_line_space = character == '\t' || character == '\n' || character == '\r';
    if (!is_line_space && is_dropped(character)) continue;
    if (is_white_space(character)) {
      result.add_ascii(' ');
      continue;
    }
    const bool apart = split_chinese && is_ideograph(character);
    if (apart) result.add_ascii(' ');
    if (strip) {
      result.add_without_accents(character);
    } else {
      result.add(character);
    }
    if (apart) result.add_ascii(' ');
  }
  return std::move(result).finish();
}

bool is_bert_punctuation(char32_t c) {
  if (c < 0x80) {
    return (c >= '!' && c <= '/') || (c >= ':' && c <= '@') || (c >= '[' && c <= '`') ||
           (c >= '{' && c <= '~');
  }
  const auto category = utf8proc_category(static_cast<int32_t>(c));
  return category >= UTF8PROC_CATEGORY_PC && category <= UTF8PROC_CATEGORY_PO;
}

}  // namespace thaw::detail
