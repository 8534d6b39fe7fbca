#include "table/encoding.h"

#include <algorithm>
#include <span>
#include <utility>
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

}  // namespace

bool is_encoding(const std::string& name) {
  UErrorCode status = U_ZERO_ERROR;
  return !name.empty() && icu::LocalUConverterPointer(ucnv_open(name.c_str(), &status)).isValid();
}

struct TextDecoder::State {
  /// Appends `piece` with "\n" for each line end. One may be split between two pieces.
  void append(std::string_view piece, std::string& text) {
    if (!piece.empty() && std::exchange(is_at_start, false) && piece.starts_with("\uFEFF")) {
      piece.remove_prefix(3);
    }
    for (const char c : piece) {
      const bool is_second_half = c == '\n' && previous == '\r';
      previous = c;
      if (is_second_half) continue;
      text += c == '\r' ? '\n' : c;
      line += text.back() == '\n' ? 1 : 0;
    }
  }

  std::string name;
  icu::LocalUConverterPointer converter;
  bool is_at_start = true;
  char previous = 0;
  size_t line = 1;
};

TextDecoder::TextDecoder(std::string_view first_bytes, const std::string& encoding)
    : state_(std::make_unique<State>()) {
  UErrorCode status = U_ZERO_ERROR;
  state_->name = unicode_form_or(first_bytes, encoding);
  state_->converter.adoptInstead(ucnv_open(state_->name.c_str(), &status));
  ucnv_setToUCallBack(state_->converter.getAlias(), UCNV_TO_U_CALLBACK_STOP, nullptr, nullptr,
                      nullptr, &status);
}

TextDecoder::~TextDecoder() = default;

void TextDecoder::decode(std::string_view bytes, bool are_last, std::string& text) {
  constexpr size_t block_bytes = 1 << 16;
  UErrorCode status = state_->converter.isValid() ? U_ZERO_ERROR : U_ILLEGAL_ARGUMENT_ERROR;
  std::vector<UChar> units(4 * std::min(block_bytes, bytes.size()) + 8);
  const char* next = bytes.empty() ? "" : bytes.data();
  const char* end = next + bytes.size();
  do {
    const char* stop = next + std::min<size_t>(block_bytes, end - next);
    UChar* filled = units.data();
    ucnv_toUnicode(state_->converter.getAlias(), &filled, filled + units.size(), &next, stop,
                   nullptr, static_cast<UBool>(are_last && stop == end), &status);
    std::string piece;
    icu::UnicodeString(false, units.data(), static_cast<int32_t>(filled - units.data()))
        .toUTF8String(piece);
    state_->append(piece, text);
  } while (next != end && U_SUCCESS(status));
  if (U_SUCCESS(status)) return;
  throw BadLine(state_->line, "this line is not valid ", state_->name,
                "; name the file's encoding with --encoding, such as --encoding windows-1252 "
                "for Excel's plain \"CSV\"");
}

std::string decode_text(std::string_view bytes, const std::string& encoding) {
  std::string text;
  text.reserve(bytes.size());
  TextDecoder(bytes, encoding).decode(bytes, /*are_last=*/true, text);
  return text;
}

}  // namespace finetune
