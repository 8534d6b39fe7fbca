// The record that a Vocabulary keeps of textual inversion, for thaw's own use.
#pragma once

#include <thaw/text/vocabulary.h>

namespace thaw::detail {

struct VocabularyAccess {
  static text::Vocabulary::Placeholders& placeholders(text::Vocabulary& vocabulary) {
    return vocabulary.placeholders_;
  }
};

/// The entry of tokenizer_config.json that holds the placeholders. transformers passes it along.
inline constexpr const char* placeholders_key = "thaw_placeholders";

/// The token of a placeholder's vector: "tok", "tok_1", "tok_2" and so on.
inline std::string vector_token(const std::string& placeholder, int64_t index) {
  return index == 0 ? placeholder : placeholder + "_" + std::to_string(index);
}

inline std::vector<std::string> vector_tokens(const std::string& placeholder, int64_t count) {
  std::vector<std::string> tokens;
  tokens.reserve(count);
  for (int64_t index = 0; index < count; ++index) {
    tokens.push_back(vector_token(placeholder, index));
  }
  return tokens;
}

}  // namespace thaw::detail
