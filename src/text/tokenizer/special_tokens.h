// Which tokens of a folder have a role, and where they go around a text.
#pragma once

#include "text/tokenizer/classes.h"
#include "text/tokenizer/state.h"

namespace thaw::detail::tokenizing {

/// Gives `state` the folder's added tokens, its special tokens and its frame.
void load_special_tokens(const TokenizerFolder& folder, const TokenizerClass* built_by,
                         const text::SpecialTokens& overrides, TokenizerState& state);

}  // namespace thaw::detail::tokenizing
