// From one text to its tokens: added tokens are cut out, and the rest goes through the pipeline.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/state.h"

namespace thaw::detail::tokenizing {

struct TextToken {
  int64_t id = 0;
  int64_t word = 0;
  text::Offsets offsets;  ///< Only if the options ask for them.
};

std::vector<TextToken> split_text(const TokenizerState& state, std::string_view text,
                                  const text::EncodeOptions& options);
/// For words that are already split. Offsets are within each word.
std::vector<TextToken> split_text(const TokenizerState& state,
                                  const std::vector<std::string>& words,
                                  const text::EncodeOptions& options);

}  // namespace thaw::detail::tokenizing
