#include "text/tokenizer/stages/unicode.h"

#include <algorithm>
#include <array>
#include <span>

#include <utf8proc.h>

#include "text/tokenizer/stages/unicode_recent.h"
#include "text/tokenizer/utf8.h"

namespace thaw::detail::tokenizing {
namespace {

bool is_among(std::span<const CharacterRange> ranges, char32_t character) {
  if (character < ranges.front().first) return false;
  const auto range = std::ranges::lower_bound(ranges, character, {}, &CharacterRange::last);
  return range != ranges.end() && range->first <= character;
}

bool has_category(char32_t character, utf8proc_category_t first, utf8proc_category_t last) {
  const auto category = utf8proc_category(static_cast<int32_t>(character));
  return category >= first && category <= last;
}

/// One character of a decomposition.
struct DecomposedPart {
  utf8proc_int32_t character;
  int combining_class;
  /// How many characters of the source it stands for: 0 for all but the first part of one.
  int sources;
};

std::vector<DecomposedPart> decompose(std::string_view text, bool compatible) {
  const auto options = static_cast<utf8proc_option_t>(
      compatible ? UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT : UTF8PROC_DECOMPOSE);
  std::vector<DecomposedPart> parts;
  parts.reserve(text.size());
  std::array<utf8proc_int32_t, 18> buffer{};  // U+FDFA has that many.
  for (size_t at = 0; at < text.size();) {
    const char32_t character = next_character(text, at);
    const auto code = static_cast<int32_t>(character);
    if (character < 0x80 || is_among(recently_normalized, character)) {
      parts.push_back({code, 0, 1});
      continue;
    }
    const auto count =
        utf8proc_decompose_char(code, buffer.data(), std::ssize(buffer), options, nullptr);
    for (utf8proc_ssize_t i = 0; i < count; ++i) {
      const int32_t part = buffer.at(i);
      parts.push_back({part, utf8proc_get_property(part)->combining_class, i == 0 ? 1 : 0});
    }
  }
  const auto is_starter = [](const DecomposedPart& part) { return part.combining_class == 0; };
  for (auto run = parts.begin(); run != parts.end();) {
    run = std::find_if_not(run, parts.end(), is_starter);
    const auto end = std::find_if(run, parts.end(), is_starter);
    if (end - run > 1) std::ranges::stable_sort(run, end, {}, &DecomposedPart::combining_class);
    run = end;
  }
  return parts;
}

/// Makes `starter` the composition of the two, if they have one.
bool combine(DecomposedPart& starter, const DecomposedPart& next) {
  constexpr int32_t first_combining = 0x300;
  if (next.character < first_combining) return false;
  std::array pair = {starter.character, next.character};
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  if (utf8proc_normalize_utf32(pair.data(), 2, options) != 1 ||
      is_among(recently_normalized, static_cast<char32_t>(pair[0]))) {
    return false;
  }
  starter.character = pair[0];
  starter.sources += next.sources;
  return true;
}

void compose(std::vector<DecomposedPart>& parts) {
  size_t kept = 0;
  DecomposedPart* starter = nullptr;
  for (const DecomposedPart& part : parts) {
    if (starter != nullptr) {
      const DecomposedPart& last = parts[kept - 1];
      const bool is_blocked = &last != starter && last.combining_class >= part.combining_class;
      if (!is_blocked && combine(*starter, part)) continue;
    }
    if (part.combining_class == 0) starter = &parts[kept];
    parts[kept++] = part;
  }
  parts.resize(kept);
}

}  // namespace

bool is_punctuation(char32_t c) {
  if (c < 0x80) {
    return (c >= '!' && c <= '/') || (c >= ':' && c <= '@') || (c >= '[' && c <= '`') ||
           (c >= '{' && c <= '~');
  }
  if (is_among(former_punctuation, c)) return true;
  return has_category(c, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO) &&
         !is_among(recently_classed, c);
}

bool is_numeral(char32_t c) {
  if (c < 0x80) return c >= '0' && c <= '9';
  return has_category(c, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool is_control(char32_t c) {
  return has_category(c, UTF8PROC_CATEGORY_CC, UTF8PROC_CATEGORY_CO) &&
         !is_among(recently_classed, c);
}

bool is_mark(char32_t c) {
  if (is_among(former_marks, c)) return true;
  return has_category(c, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME) && !is_among(recent_marks, c);
}

bool is_nonspacing_mark(char32_t c) {
  if (is_among(former_nonspacing_marks, c)) return true;
  return has_category(c, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_MN) &&
         !is_among(recently_classed, c);
}

bool is_ideograph(char32_t c) {
  // Extension E starts at U+2B820. Hugging Face's tokenizers start it at U+2B920, and they decide.
  return (c >= 0x3400 && c <= 0x4DBF) || (c >= 0x4E00 && c <= 0x9FFF) ||
         (c >= 0xF900 && c <= 0xFAFF) || (c >= 0x20000 && c <= 0x2A6DF) ||
         (c >= 0x2A700 && c <= 0x2B81F) || (c >= 0x2B920 && c <= 0x2CEAF) ||
         (c >= 0x2F800 && c <= 0x2FA1F);
}

// Not utf8proc_map, which cannot say where a character came from, and sorts marks in quadratic
// time.
void NormalForm::operator()(Text& text) const {
  if (is_ascii(text.bytes)) return;
  std::vector<DecomposedPart> parts = decompose(text.bytes, compatible);
  if (composed) compose(parts);
  Text result;
  result.bytes.reserve(text.size());
  size_t at = 0;
  for (const DecomposedPart& part : parts) {
    const size_t source = part.sources > 0 || at == 0 ? at : at - 1;
    result.put(static_cast<char32_t>(part.character), text, source);
    for (int i = 0; i < part.sources; ++i) next_character(text.bytes, at);
  }
  text = std::move(result);
}

}  // namespace thaw::detail::tokenizing
