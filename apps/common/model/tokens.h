// Texts as a model is given them.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include <thaw/text/tokenizer.h>

namespace finetune {

/// One sequence, in a sixth of the memory of an Encoding.
struct Row {
  Row() = default;
  explicit Row(const thaw::text::Encoding& encoding);

  int64_t size() const { return std::ssize(ids); }

  std::vector<int32_t> ids;
  std::vector<int8_t> types;  ///< Empty if all are 0.
};

/// Integers [batch, length], padded on the right, so that a row's positions are as they are alone.
struct Tokens {
  at::Tensor ids;
  at::Tensor mask;
  at::Tensor types;
};

/// On thaw::current_device().
Tokens pad(std::span<const Row* const> rows, int64_t pad_id);

/// Consecutive words of a sentence that fit into one row.
struct Window {
  Row row;
  /// For each of its words, the position of the first token, or -1 if the word has no token.
  std::vector<int32_t> starts;
};

/// Every word is in exactly one window. Only a word that is too long for a row by itself is cut.
/// `tokens` has word ids and no special tokens, and `words` is how many there are.
std::vector<Window> cut_into_windows(const thaw::text::Tokenizer& tokenizer,
                                     const thaw::text::Encoding& tokens, size_t words,
                                     int64_t max_length);

}  // namespace finetune
