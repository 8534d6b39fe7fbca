// Running text as the words that a tagger was trained on.
#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

namespace finetune::predict {

/// Where a word is in its text.
struct Span {
  size_t begin = 0, end = 0;                      ///< In bytes.
  size_t first_character = 0, end_character = 0;  ///< In code points, as Python counts.
};

/// As BERT splits them, each mark of punctuation and each Chinese character is a word. Scripts
/// without spaces, such as Thai, are split by ICU's dictionaries.
std::vector<Span> split_words(std::string_view text);

size_t count_characters(std::string_view text);

}  // namespace finetune::predict
