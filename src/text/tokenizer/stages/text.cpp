#include "text/tokenizer/stages/text.h"

#include <limits>

#include "core/messages.h"

namespace thaw::detail::tokenizing {
namespace {

/// So that a position fits 32 bits.
void check_text_size(std::string_view caller, size_t size) {
  constexpr size_t limit = std::numeric_limits<int32_t>::max();
  if (size > limit) fail(caller, "a text has ", size, " bytes; the limit is ", limit, ".");
}

}  // namespace

Text Text::from(std::string_view input, bool with_origins) {
  check_text_size(encode_caller, input.size());
  if (!with_origins) return {is_utf8(input) ? std::string(input) : repair_utf8(input), {}};
  Text text;
  text.bytes.reserve(input.size());
  text.origins.reserve(input.size());
  for (uint32_t begin = 0; begin < input.size();) {
    const auto length = static_cast<uint32_t>(character_length(input, begin));
    const uint32_t end = begin + std::max(length, 1U);
    text.bytes += length > 0 ? input.substr(begin, length) : replacement_character;
    text.origins.resize(text.size(), {begin, end});
    begin = end;
  }
  return text;
}

Text Text::slice(ByteRange range) const {
  Text part;
  part.copy(*this, range);
  return part;
}

void Text::copy(const Text& source, ByteRange range) {
  bytes += source.view(range);
  if (source.origins.empty()) return;
  const Origin* first = source.origins.data();
  origins.insert(origins.end(), first + range.begin, first + range.end);
}

void Text::prepend(std::string_view prefix) {
  bytes.insert(0, prefix);
  if (!origins.empty()) origins.insert(origins.begin(), prefix.size(), origins.front());
}

void check_growth(std::string_view caller, size_t input_size, size_t size) {
  constexpr size_t factor = 64;
  constexpr size_t allowance = 4096;
  if (size > factor * input_size + allowance) {
    fail(caller, "the stages of the tokenizer make a text more than ", factor, " times as long.");
  }
  check_text_size(caller, size);
}

}  // namespace thaw::detail::tokenizing
