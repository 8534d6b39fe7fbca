// The stages between a text and its tokens: normalizers, pre-tokenizers, a model and decoders.
// A Pipeline never changes, so threads and copies of a Tokenizer share one.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/models/model.h"
#include "text/tokenizer/stages/stages.h"

namespace thaw::detail::tokenizing {

/// What tokenizer.json cannot say.
enum class Dialect {
  plain,
  /// XLM-RoBERTa's. The character map is read by SentencePiece's rule, and says what a space is.
  sentencepiece,
  /// The end-of-word suffix is decoded as a space.
  clip
};

class Pipeline {
 public:
  /// `stages` has the "normalizer", "pre_tokenizer" and "decoder" of tokenizer.json.
  Pipeline(std::shared_ptr<const TokenModel> model, const JsonValue& stages, Dialect dialect);

  const TokenModel& model() const { return *model_; }
  const std::shared_ptr<const TokenModel>& shared_model() const { return model_; }
  /// Those three entries, as they were given.
  const Json& stages() const { return stages_; }
  /// Whether a stage asks where in the input a word starts.
  bool needs_origins() const { return needs_origins_; }
  /// Whether a word is spelt otherwise at the start of a text than after a space.
  bool needs_word_start() const { return !word_start_.empty(); }

  void normalize(Text& text) const;
  std::string normalize(std::string_view text) const;
  /// Gives a normalised word the space that it would have inside a text, unless a stage will.
  void start_word(Text& text) const;
  Words pre_tokenize(Text text) const;
  /// Valid UTF-8, unless the decoding is partial.
  std::string decode(Decoding decoding) const;

 private:
  /// What the model gets of a text, in one string.
  std::string spelling(std::string_view text) const;

  std::shared_ptr<const TokenModel> model_;
  Json stages_;
  std::vector<Normalizer> normalizers_;
  std::vector<PreTokenizer> pre_tokenizers_;
  std::vector<Decoder> decoders_;
  std::string word_start_;
  bool needs_origins_ = false;
};

}  // namespace thaw::detail::tokenizing
