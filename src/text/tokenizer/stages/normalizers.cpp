// The stages that rewrite text before it is split.
#include <utf8proc.h>

#include "text/tokenizer/model_proto.h"
#include "text/tokenizer/stages/byte_level.h"
#include "text/tokenizer/stages/pattern.h"
#include "text/tokenizer/stages/stages.h"
#include "text/tokenizer/stages/unicode.h"
#include "text/tokenizer/utf8.h"

namespace thaw::detail::tokenizing {
namespace {

/// Calls rewrite(character, put) for each character. What it passes to put takes that one's place.
template <class Rewrite>
void rewrite_characters(Text& text, const Rewrite& rewrite) {
  Text result;
  result.bytes.reserve(text.size());
  for (size_t at = 0; at < text.size();) {
    const size_t source = at;
    rewrite(next_character(text.bytes, at), [&](char32_t c) { result.put(c, text, source); });
  }
  text = std::move(result);
}

void remove_marks(Text& text, bool (*is_removed)(char32_t)) {
  if (is_ascii(text.bytes)) return;
  rewrite_characters(text, [&](char32_t character, const auto& put) {
    if (character < 0x80 || !is_removed(character)) put(character);
  });
}

void lower_case(Text& text) {
  for (char& c : text.bytes) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  if (is_ascii(text.bytes)) return;
  rewrite_characters(text, [](char32_t character, const auto& put) {
    put(static_cast<char32_t>(utf8proc_tolower(static_cast<int32_t>(character))));
    if (character == U'İ') put(U'\u0307');  // The one letter whose lower case is two characters.
  });
}

/// The cleaning of SentencePiece's rules for translation.
void clean_for_translation(Text& text) {
  rewrite_characters(text, [](char32_t c, const auto& put) {
    constexpr std::u32string_view spaces = U"\t\n\f\r\u1680\u2028\u2029\u2581\uFEFF\uFFFD";
    if (spaces.find(c) != spaces.npos || (c >= 0x200B && c <= 0x200F)) return put(' ');
    if (c == 0 || (c >= ' ' && c != 0x7F && c != 0x8F && c != 0x9F)) put(c);
  });
}

void spell_all_bytes(Text& text) {
  Text result;
  spell_bytes(text, {0, text.size()}, result);
  text = std::move(result);
}

class BertNormalizer {
 public:
  explicit BertNormalizer(const JsonValue& stage)
      : cleans_(stage["clean_text"].flag().value_or(true)),
        splits_chinese_(stage["handle_chinese_chars"].flag().value_or(true)),
        lowercases_(stage["lowercase"].flag().value_or(true)),
        strips_accents_(stage["strip_accents"].flag().value_or(lowercases_)) {}

  void operator()(Text& text) const {
    if (!std::ranges::all_of(text.bytes, [](char c) { return is_printable(c); })) {
      rewrite_characters(text, [&](char32_t c, const auto& put) { clean(c, put); });
      if (strips_accents_) {
        NormalForm{}(text);
        remove_marks(text, is_nonspacing_mark);
      }
    }
    if (lowercases_) lower_case(text);
  }

 private:
  static bool is_printable(char32_t c) { return c >= ' ' && c <= '~'; }

  template <class Put>
  void clean(char32_t c, const Put& put) const {
    if (is_printable(c)) return put(c);
    if (cleans_) {
      const bool is_line_space = c == '\t' || c == '\n' || c == '\r';
      if (!is_line_space && (c == 0xFFFD || is_control(c))) return;
      if (is_white_space(c)) return put(' ');
    }
    const bool stands_apart = splits_chinese_ && is_ideograph(c);
    if (stands_apart) put(' ');
    put(c);
    if (stands_apart) put(' ');
  }

  bool cleans_;
  bool splits_chinese_;
  bool lowercases_;
  bool strips_accents_;
};

Normalizer read_strip(const JsonValue& stage) {
  return [left = stage["strip_left"].flag().value_or(true),
          right = stage["strip_right"].flag().value_or(true)](Text& text) {
    const std::string_view head = right ? without_trailing_space(text.bytes) : text.bytes;
    const size_t begin = left ? head.size() - without_leading_space(head).size() : 0;
    if (head.size() - begin < text.size()) text = text.slice({begin, head.size()});
  };
}

Normalizer read_prepend(const JsonValue& stage) {
  return [prefix = stage["prepend"].short_text()](Text& text) {
    if (text.size() > 0) text.prepend(prefix);
  };
}

Normalizer read_character_map(const JsonValue& encoded, CharacterMap::Rule rule) {
  const auto bytes = from_base64(encoded.text().value_or(""));
  if (!bytes) encoded.refuse("base64");
  auto map = CharacterMap::parse(*bytes, rule);
  if (!map) fail(load_tokenizer_caller, encoded.place(), " is cut off or damaged.");
  return *std::move(map);
}

}  // namespace

Normalizer read_normalizer(const JsonValue& stage, CharacterMap::Rule rule) {
  using Settings = const JsonValue&;
  static const std::map<std::string, Normalizer (*)(Settings)> table = {
      {"BertNormalizer", [](Settings s) -> Normalizer { return BertNormalizer(s); }},
      {"ByteLevel", [](Settings) -> Normalizer { return spell_all_bytes; }},
      {"Lowercase", [](Settings) -> Normalizer { return lower_case; }},
      {"NFC", [](Settings) -> Normalizer { return NormalForm{.composed = true}; }},
      {"NFD", [](Settings) -> Normalizer { return NormalForm{}; }},
      {"NFKC", [](Settings) -> Normalizer { return NormalForm{true, true}; }},
      {"NFKD", [](Settings) -> Normalizer { return NormalForm{.compatible = true}; }},
      {"Nmt", [](Settings) -> Normalizer { return clean_for_translation; }},
      {"Prepend", read_prepend},
      {"Replace", [](Settings s) -> Normalizer { return Replacement(s); }},
      {"Strip", read_strip},
      {"StripAccents",
       [](Settings) -> Normalizer { return [](Text& text) { remove_marks(text, is_mark); }; }}};
  if (stage["type"].text() == "Precompiled") {
    return read_character_map(stage["precompiled_charsmap"], rule);
  }
  return make_stage(stage, table);
}

}  // namespace thaw::detail::tokenizing
