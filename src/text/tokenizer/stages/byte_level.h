// GPT-2's alphabet: a printable character for each byte, so that a vocabulary of strings can spell
// any text. A space is Ġ.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "text/tokenizer/stages/text.h"

namespace thaw::detail::tokenizing {

inline constexpr char32_t byte_level_space = U'Ġ';

/// Appends a character to `result` for each byte in that range of `source`.
void spell_bytes(const Text& source, ByteRange range, Text& result);

/// The bytes that a token spells. Empty if it has a character from outside the alphabet.
std::optional<std::string> spelt_bytes(std::string_view token);

}  // namespace thaw::detail::tokenizing
