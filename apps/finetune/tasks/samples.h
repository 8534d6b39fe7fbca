// Examples once they are tokenized, alone and in batches.
#pragma once

#include <span>
#include <vector>

#include "model/tokens.h"
#include "table/table.h"

namespace finetune {

/// The target of a token that has no loss.
inline constexpr int64_t ignored = -100;

/// One row for the model, and what is right for it. The fields that its task does not use are
/// empty.
struct Sample {
  Row row;
  /// The class, the classes that apply, or the tag of each word.
  std::vector<int32_t> classes;
  /// Window::starts.
  std::vector<int32_t> starts;
  double score = 0;
  /// It is a further part of the example of the sample before.
  bool continues = false;
};

using Samples = std::span<const Sample* const>;

struct Batch {
  std::vector<const Sample*> samples;
  /// These two are on thaw::current_device().
  Tokens tokens;
  at::Tensor targets;
  /// What the loss is a mean over: examples or tokens.
  int64_t weight = 0;
};

/// Tokenizes the examples of one file.
struct RowEncoder {
  /// The text of `example`, or its pair of texts, cut to max_length.
  Row row(const Example& example, const Table& table);

  const thaw::text::Tokenizer& tokenizer;
  int64_t max_length;
  /// How many rows have lost tokens.
  int64_t cut = 0;
};

}  // namespace finetune
