// A unigram tokenizer.json whose only pre-tokenizer is Metaspace. SentencePiece trims and merges
// white space; such a file keeps whatever its normalizer leaves, as pieces of their own.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/json.h"

namespace sentencepiece {
class SentencePieceProcessor;
}

namespace thaw::detail {

struct NormalizerStep {
  enum class Kind { map_characters, strip_left, strip_right, merge_spaces };

  Kind kind;
  std::string text;  ///< The compiled map, or what two or more spaces become.
};

class KeptSpaces {
 public:
  /// The map in `steps` has been checked. `description` has the file's "normalizer" and
  /// "pre_tokenizer", to be saved as they were.
  KeptSpaces(std::vector<NormalizerStep> steps, Json description);
  ~KeptSpaces();

  std::string normalize(std::string_view text) const;
  const Json& description() const { return description_; }

 private:
  std::vector<NormalizerStep> steps_;
  std::unique_ptr<sentencepiece::SentencePieceProcessor> mapper_;
  Json description_;
};

}  // namespace thaw::detail
