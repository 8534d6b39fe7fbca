// SentencePiece's compiled normalizer, which tokenizer.json calls Precompiled. Its bytes are the
// size of a double-array trie, the trie, and the replacements that its leaves point at.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/stages/text.h"

namespace thaw::detail::tokenizing {

class CharacterMap {
 public:
  /// The two libraries read one map differently.
  enum class Rule {
    /// SentencePiece replaces the longest sequence that the map has.
    sentencepiece,
    /// tokenizers replaces a short grapheme, whole, by what the map has for its start.
    tokenizers
  };

  /// Empty if the map points outside itself, or at what is not UTF-8.
  static std::optional<CharacterMap> parse(std::string_view bytes, Rule rule);

  void operator()(Text& text) const;

 private:
  struct Entry {
    size_t length;  ///< Of what it replaces.
    std::string_view replacement;
  };

  bool is_sound() const;
  /// The entry for a start of `text`: the longest or the shortest, by the rule.
  std::optional<Entry> find(std::string_view text) const;
  /// Appends the replacement of each sequence in `range`, or else the character.
  void map_sequences(const Text& text, ByteRange range, Text& result) const;

  std::vector<uint32_t> trie_;
  std::string replacements_;
  Rule rule_ = Rule::tokenizers;
};

}  // namespace thaw::detail::tokenizing
