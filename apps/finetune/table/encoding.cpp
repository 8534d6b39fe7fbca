#include "table/encoding.h"

#include <algorithm>
#include <span>
#include <vector>

#include <unicode/ucnv.h>
#include <unicode/ucsdet.h>
#include <unicode/unistr.h>

#include "table/formats.h"

namespace finetune {

namespace {

/// ICU's guesses at other encodings are not taken: a wrong one would change texts in silence.
std::string unicode_form_or(std::string_view bytes, const std::string& otherwise) {
  constexpr int32_t sure = 50;
  UErrorCode status = U_ZERO_ERROR;
  const icu::LocalUCharsetDetectorPointer detector(ucsdet_open(&status));
  ucsdet_setText(
      detector.getAlias(), std::to_address(bytes.begin()),
      static_cast<int32_t>(std::min<size_t>(bytes.size(), otherwise.empty() ? 256 : 1 << 20)),
      &status);
  int32_t count = 0;
  const UCharsetMatch** matches = ucsdet_detectAll(detector.getAlias(), &count, &status);
  for (const UCharsetMatch* match : std::span(matches, static_cast<size_t>(count))) {
    std::string name = ucsdet_getName(match, &status);
    if (name.starts_with("UTF-") && ucsdet_getConfidence(match, &status) >= sure) return name;
  }
  return otherwise.empty() ? "UTF-8" : otherwise;
}

void unify_line_ends(std::string& text) {
  size_t size = 0;
  for (char previous = 0; const char c : text) {
    if (c != '\n' || previous != '\r') text[size++] = c == '\r' ? '\n' : c;
    previous = c;
  }
  text.resize(size);
}

}  // namespace

bool is_encoding(const std::string& name) {
  UErrorCode status = U_ZERO_ERROR;
  return !name.empty() && icu::LocalUConverterPointer(ucnv_open(name.c_str(), &status)).isValid();
}

std::string decode_text(std::string_view bytes, const std::string& encoding) {
  constexpr size_t block_bytes = 1 << 16;
  const std::string name = unicode_form_or(bytes, encoding);
  UErrorCode status = U_ZERO_ERROR;
  const icu::LocalUConverterPointer converter(ucnv_open(name.c_str(), &status));
  ucnv_setToUCallBack(converter.getAlias(), UCNV_TO_U_CALLBACK_STOP, nullptr, nullptr, nullptr,
                      &status);
  std::string text;
  text.reserve(bytes.size());
  std::vector<UChar> units(4 * std::min(block_bytes, bytes.size()));
  for (const char *next = bytes.data(), *end = next + bytes.size();
       next != end && U_SUCCESS(status);) {
    const char* stop = next + std::min<size_t>(block_bytes, end - next);
    UChar* filled = units.data();
    ucnv_toUnicode(converter.getAlias(), &filled, filled + units.size(), &next, stop, nullptr,
                   static_cast<UBool>(stop == end), &status);
    icu::UnicodeString(false, units.data(), static_cast<int32_t>(filled - units.data()))
        .toUTF8String(text);
  }
  if (text.starts_with("\uFEFF")) text.erase(0, 3);
  if (text.find('\r') != std::string::npos) unify_line_ends(text);
  if (U_SUCCESS(status)) return text;
  throw BadLine(static_cast<size_t>(std::ranges::count(text, '\n')) + 1, "this line is not valid ",
                name,
                "; name the file's encoding with --encoding, such as --encoding windows-1252 "
                "for Excel's plain \"CSV\"");
}

}  // namespace finetune
