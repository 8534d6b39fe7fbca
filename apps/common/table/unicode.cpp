#include "table/unicode.h"

#include <algorithm>
#include <cctype>
#include <cstdint>
#include <cstdlib>
#include <memory>

#include <unicode/uchar.h>
#include <unicode/unistr.h>
#include <utf8proc.h>

namespace finetune {

namespace {

bool is_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](char c) { return (c & 0x80) == 0; });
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
  return is_ascii(text) ? std::string(text) : map_text(text, UTF8PROC_STABLE | UTF8PROC_COMPOSE);
}

std::string visible_form(std::string_view text) {
  const auto all = icu::UnicodeString::fromUTF8(text);
  icu::UnicodeString visible;
  for (int32_t at = 0; at < all.length(); at = all.moveIndex32(at, 1)) {
    const UChar32 character = all.char32At(at);
    if (u_isUWhiteSpace(character)) {
      if (!visible.endsWith(u" ", 1)) visible += u' ';
    } else if (!u_hasBinaryProperty(character, UCHAR_DEFAULT_IGNORABLE_CODE_POINT)) {
      visible += character;
    }
  }
  std::string result;
  return compose_accents(trim(visible.toUTF8String(result)));
}

std::string fold_case(std::string_view text) {
  return map_text(text, UTF8PROC_COMPOSE | UTF8PROC_CASEFOLD);
}

std::string loose_form(std::string_view text) {
  auto form = map_text(text, UTF8PROC_COMPOSE | UTF8PROC_COMPAT);
  if (form.size() > 1 && form.back() == '.' && form[form.size() - 2] != '.') form.pop_back();
  return form;
}

std::string fold_name(std::string_view name) {
  auto folded = fold_case(trim(name));
  std::erase_if(folded, [](char c) { return c == ' ' || c == '_' || c == '-'; });
  return folded;
}

bool is_same_name(std::string_view first, std::string_view second) {
  // This is asked of every field, and most differ in their first letter.
  const auto is_letter = [](char c) { return (c & 0x80) == 0 && std::isalnum(c) != 0; };
  if (first.empty() || second.empty()) return first == second;
  if (is_letter(first[0]) && is_letter(second[0]) &&
      std::tolower(first[0]) != std::tolower(second[0])) {
    return false;
  }
  return first.size() <= 4 * second.size() && fold_name(first) == fold_name(second);
}

}  // namespace finetune
