#include "words.h"

#include <algorithm>
#include <cctype>
#include <memory>
#include <stdexcept>
#include <string>

#include <unicode/brkiter.h>
#include <unicode/uchar.h>
#include <unicode/utext.h>

namespace finetune::predict {

namespace {

void check(UErrorCode status) {
  if (U_SUCCESS(status)) return;
  throw std::runtime_error(std::string("ICU cannot split words: ") + u_errorName(status));
}

bool stands_alone(UChar32 character) {
  return character < 128
             ? std::ispunct(character) != 0
             : u_ispunct(character) || u_hasBinaryProperty(character, UCHAR_IDEOGRAPHIC);
}

/// An accent or a selector belongs to the character before it.
bool extends(UChar32 character) { return (U_GET_GC_MASK(character) & U_GC_M_MASK) != 0; }

}  // namespace

std::vector<Span> split_words(std::string_view text) {
  UErrorCode status = U_ZERO_ERROR;
  thread_local const std::unique_ptr<icu::BreakIterator> breaks(
      icu::BreakIterator::createWordInstance(icu::Locale::getRoot(), status));
  const icu::LocalUTextPointer characters(
      utext_openUTF8(nullptr, std::to_address(text.begin()), std::ssize(text), &status));
  check(status);
  breaks->setText(characters.getAlias(), status);
  check(status);

  std::vector<Span> words;
  size_t next_break = 0;
  bool is_open = false, was_alone = false;
  for (size_t count = 0, begin = 0; begin < text.size(); ++count) {
    const UChar32 character = utext_next32(characters.getAlias());
    const auto end = static_cast<size_t>(utext_getNativeIndex(characters.getAlias()));
    while (next_break < begin) next_break = static_cast<size_t>(breaks->next());
    if (u_isUWhiteSpace(character)) {
      is_open = false;
    } else if (is_open && (extends(character) ||
                           (next_break != begin && !was_alone && !stands_alone(character)))) {
      words.back().end = end;
      words.back().end_character = count + 1;
    } else {
      words.push_back({begin, end, count, count + 1});
      is_open = true;
      was_alone = stands_alone(character);
    }
    begin = end;
  }
  return words;
}

size_t count_characters(std::string_view text) {
  return static_cast<size_t>(
      std::ranges::count_if(text, [](char c) { return (c & 0xC0) != 0x80; }));
}

}  // namespace finetune::predict
