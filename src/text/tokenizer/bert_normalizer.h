// BERT's treatment of characters, as Hugging Face's BertNormalizer has it.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace thaw::detail {

struct BertNormalizer {
  bool lowercase = true;
  std::optional<bool> strip_accents;  ///< By default, when lowercasing.
  bool split_chinese = true;          ///< Puts spaces around each CJK ideograph.

  /// Also drops control characters and turns all white space into ' '. `text` is valid UTF-8.
  std::string operator()(std::string_view text) const;
};

/// Unicode's punctuation and ASCII's symbols: each is a word of its own.
bool is_bert_punctuation(char32_t character);

}  // namespace thaw::detail
