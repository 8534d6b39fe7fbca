// Unicode's classes and normal forms, as Hugging Face's tokenizers have them.
#pragma once

#include "text/tokenizer/stages/text.h"

namespace thaw::detail::tokenizing {

/// Unicode's punctuation, and ASCII's symbols.
bool is_punctuation(char32_t character);
bool is_numeral(char32_t character);
/// Control, format and private characters.
bool is_control(char32_t character);
bool is_mark(char32_t character);
bool is_nonspacing_mark(char32_t character);
bool is_ideograph(char32_t character);

struct NormalForm {
  bool composed = false;    ///< NFC or NFKC.
  bool compatible = false;  ///< NFKC or NFKD.

  void operator()(Text& text) const;
};

}  // namespace thaw::detail::tokenizing
