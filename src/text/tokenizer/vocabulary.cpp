#include <thaw/text/vocabulary.h>

#include "text/tokenizer/token_matcher.h"
#include "text/tokenizer/vocabulary_access.h"

namespace thaw::text {

std::string Vocabulary::expand_placeholders(std::string_view prompt) const {
  // Every token is a pattern, so that "tok" is not found inside "tok_1" or another placeholder.
  detail::tokenizing::TokenMatcher matcher;
  std::vector<std::string> replacements;
  const auto add = [&](std::string_view pattern, const std::string& replacement) {
    matcher.add(pattern, replacements.size());
    replacements.push_back(replacement);
  };
  for (const auto& [placeholder, count] : placeholders_) {
    std::string spelt_out = placeholder;
    for (int64_t index = 1; index < count; ++index) {
      const std::string token = detail::vector_token(placeholder, index);
      add(token, token);
      spelt_out.append(" ").append(token);
    }
    add(placeholder, spelt_out);
    add(spelt_out, spelt_out);
  }

  std::string expanded;
  size_t done = 0;
  while (const auto match = matcher.find(prompt, done)) {
    expanded.append(prompt.substr(done, match->begin - done)).append(replacements[match->index]);
    done = match->end;
  }
  return expanded.append(prompt.substr(done));
}

}  // namespace thaw::text
