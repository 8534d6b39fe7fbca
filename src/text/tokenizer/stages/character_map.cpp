#include "text/tokenizer/stages/character_map.h"

#include <bit>
#include <cstring>

#include <utf8proc.h>

#include "text/tokenizer/json_value.h"
#include "text/tokenizer/utf8.h"

namespace thaw::detail::tokenizing {
namespace {

static_assert(std::endian::native == std::endian::little);

// The fields of a unit of the trie.
constexpr uint32_t unit_is_value = 1U << 31U;
constexpr uint32_t unit_has_leaf = 1U << 8U;
constexpr uint32_t unit_is_far = 1U << 9U;
constexpr uint32_t unit_label = unit_is_value | 0xFFU;

size_t children_of(size_t index, uint32_t unit) {
  return index ^ ((unit >> 10U) << ((unit & unit_is_far) != 0 ? 8U : 0U));
}

size_t grapheme_end(std::string_view text, size_t at) {
  utf8proc_int32_t state = 0;
  char32_t last = next_character(text, at);
  for (size_t next = at; next < text.size(); at = next) {
    const char32_t character = next_character(text, next);
    if (last < 0x80 && character < 0x80 && last != '\r') break;
    if (utf8proc_grapheme_break_stateful(static_cast<int32_t>(last),
                                         static_cast<int32_t>(character), &state)) {
      break;
    }
    last = character;
  }
  return at;
}

/// Each character of `replacement` stands for one in `range`, and any that are left for the last.
void put_in_step(std::string_view replacement, const Text& text, ByteRange range, Text& result) {
  for (size_t at = 0, source = range.begin; at < replacement.size();) {
    result.put(next_character(replacement, at), text, std::min(source, range.end - 1));
    if (source < range.end) next_character(text.bytes, source);
  }
}

}  // namespace

std::optional<CharacterMap> CharacterMap::parse(std::string_view bytes, Rule rule) {
  CharacterMap map;
  map.rule_ = rule;
  if (bytes.empty()) return map;
  uint32_t size = 0;
  if (bytes.size() <= sizeof size) return std::nullopt;
  std::memcpy(&size, bytes.data(), sizeof size);
  bytes.remove_prefix(sizeof size);
  if (size == 0 || size % sizeof(uint32_t) != 0 || size >= bytes.size()) return std::nullopt;
  map.trie_.resize(size / sizeof(uint32_t));
  std::memcpy(map.trie_.data(), bytes.data(), size);
  map.replacements_ = bytes.substr(size);
  return map.is_sound() ? std::optional(std::move(map)) : std::nullopt;
}

bool CharacterMap::is_sound() const {
  if (replacements_.back() != '\0' || !is_utf8(replacements_)) return false;
  for (size_t index = 0; index < trie_.size(); ++index) {
    const uint32_t unit = trie_[index];
    if (index > 0 && (unit & unit_is_value) != 0) continue;
    const size_t children = children_of(index, unit);
    if ((children | 0xFFU) >= trie_.size()) return false;
    if ((unit & unit_has_leaf) == 0) continue;
    const size_t start = trie_[children] & ~unit_is_value;
    if (start >= replacements_.size() || !starts_character(replacements_, start) ||
        replacements_.find('\0', start) - start > max_short_text_bytes) {
      return false;
    }
  }
  return true;
}

std::optional<CharacterMap::Entry> CharacterMap::find(std::string_view text) const {
  std::optional<Entry> entry;
  size_t node = children_of(0, trie_[0]);
  // A damaged trie may have a cycle.
  for (size_t at = 0; at < std::min(text.size(), max_short_text_bytes) && text[at] != '\0';) {
    const auto byte = static_cast<unsigned char>(text[at++]);
    const uint32_t unit = trie_[node ^ byte];
    if ((unit & unit_label) != byte) break;
    node = children_of(node ^ byte, unit);
    if ((unit & unit_has_leaf) == 0 || !starts_character(text, at)) continue;
    entry = {at, &replacements_[trie_[node] & ~unit_is_value]};
    if (rule_ == Rule::tokenizers) break;
  }
  return entry;
}

void CharacterMap::map_sequences(const Text& text, ByteRange range, Text& result) const {
  for (size_t at = range.begin; at < range.end;) {
    size_t end = at;
    next_character(text.bytes, end);
    if (const auto entry = find(text.view({at, rule_ == Rule::tokenizers ? end : range.end}))) {
      end = at + entry->length;
      put_in_step(entry->replacement, text, {at, end}, result);
    } else {
      result.put(text.view({at, end}), text, at);
    }
    at = end;
  }
}

void CharacterMap::operator()(Text& text) const {
  if (trie_.empty()) return;
  constexpr size_t max_grapheme_bytes = 5;
  Text result;
  result.bytes.reserve(text.size());
  for (size_t at = 0; at < text.size();) {
    const bool by_grapheme = rule_ == Rule::tokenizers;
    const ByteRange range{at, by_grapheme ? grapheme_end(text.bytes, at) : text.size()};
    const bool is_short = by_grapheme && range.size() <= max_grapheme_bytes;
    if (const auto entry = is_short ? find(text.view(range)) : std::nullopt) {
      put_in_step(entry->replacement, text, range, result);
    } else {
      map_sequences(text, range, result);
    }
    at = range.end;
  }
  text = std::move(result);
}

}  // namespace thaw::detail::tokenizing
