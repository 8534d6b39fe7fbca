// Text on its way through the stages. It can remember where in the input each byte came from.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/utf8.h"

namespace thaw::detail::tokenizing {

inline constexpr std::string_view encode_caller = "text::Tokenizer::encode";

/// The bytes [begin, end).
struct ByteRange {
  size_t begin = 0;
  size_t end = 0;

  size_t size() const { return end - begin; }
};

/// The bytes of one character of the input.
struct Origin {
  uint32_t begin = 0;
  uint32_t end = 0;
};

struct Text {
  std::string bytes;            ///< Always valid UTF-8.
  std::vector<Origin> origins;  ///< One for each byte, or none if nobody asked for offsets.

  /// With U+FFFD for each byte of `input` that belongs to no character.
  static Text from(std::string_view input, bool with_origins);

  size_t size() const { return bytes.size(); }
  std::string_view view(ByteRange range) const {
    return std::string_view(bytes).substr(range.begin, range.size());
  }
  Text slice(ByteRange range) const;

  /// Appends a part of `source` as it is.
  void copy(const Text& source, ByteRange range);
  /// Appends what stands for the character of `source` that holds the byte `at`.
  void put(std::string_view replacement, const Text& source, size_t at) {
    bytes += replacement;
    if (!source.origins.empty()) origins.resize(bytes.size(), source.origins[at]);
  }
  void put(char32_t character, const Text& source, size_t at) {
    append_character(bytes, character);
    if (!source.origins.empty()) origins.resize(bytes.size(), source.origins[at]);
  }
  /// `prefix` belongs to the first character.
  void prepend(std::string_view prefix);
};

/// A text and its words, which are in order and never empty. No token spans two of them.
struct Words {
  Text text;
  std::vector<ByteRange> ranges;
};

/// Stages that each double a text could fill the memory. An Error from `caller` if they have made
/// `size` bytes of `input_size`, and that is more than any real tokenizer does.
void check_growth(std::string_view caller, size_t input_size, size_t size);

}  // namespace thaw::detail::tokenizing
