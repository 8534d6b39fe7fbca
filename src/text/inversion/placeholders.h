// The placeholders that a call is about, and where their rows are.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <thaw/text/vocabulary.h>

#include "text/inversion/table.h"

namespace thaw::detail {

struct PlaceholderRows {
  std::string token;
  int64_t first = 0;
  int64_t count = 0;
};

/// In the order of their ids. No `tokens` means all. "tok_1" may be listed beside "tok", as
/// load_textual_inversion returns them. Any other token, or a missing row, is an Error.
std::vector<PlaceholderRows> select_placeholders(std::string_view caller,
                                                 const text::Vocabulary& tokenizer,
                                                 const EmbeddingTable& table,
                                                 const std::vector<std::string>& tokens);

}  // namespace thaw::detail
