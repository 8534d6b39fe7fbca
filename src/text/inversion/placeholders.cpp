#include "text/inversion/placeholders.h"

#include <algorithm>
#include <set>

#include "core/messages.h"
#include "text/tokenizer/vocabulary_access.h"

namespace thaw::detail {

std::vector<PlaceholderRows> select_placeholders(std::string_view caller,
                                                 const text::Vocabulary& tokenizer,
                                                 const EmbeddingTable& table,
                                                 const std::vector<std::string>& tokens) {
  std::set<std::string> unmatched(tokens.begin(), tokens.end());
  std::vector<std::string> known;
  std::vector<PlaceholderRows> selected;
  for (const auto& [token, count] : tokenizer.placeholders()) {
    known.push_back(token);
    if (!tokens.empty() && !unmatched.contains(token)) continue;
    const std::optional<int64_t> first = tokenizer.find(token);
    if (!first) fail(caller, "the tokenizer has lost the placeholder ", quote(token), ".");
    if (*first + count > table.rows()) {
      fail(caller, quote(token), " needs a table of ", *first + count, " rows, and this one has ",
           table.rows(), ". It was loaded into another encoder.");
    }
    for (const std::string& each : vector_tokens(token, count)) unmatched.erase(each);
    selected.push_back({.token = token, .first = *first, .count = count});
  }
  if (!unmatched.empty()) {
    fail(caller, quote(*unmatched.begin()), " is not a placeholder of the tokenizer.",
         suggest(*unmatched.begin(), known));
  }
  std::ranges::sort(selected, {}, &PlaceholderRows::first);
  return selected;
}

}  // namespace thaw::detail
