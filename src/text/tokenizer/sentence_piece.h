// XLM-RoBERTa's segmenter: a SentencePiece unigram model, under fairseq's ids.
//
//     id             0    1      2     3      4 ...  n    n + 1
//     token          <s>  <pad>  </s>  <unk>  pieces      <mask>
//     SentencePiece  1           2     0      3 ...  n - 1
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/json.h"
#include "text/tokenizer/segmenter.h"

namespace sentencepiece {
class SentencePieceProcessor;
}

namespace thaw::detail {

struct NormalizerStep {
  enum class Kind { map_characters, strip_left, strip_right, merge_spaces };

  Kind kind;
  std::string text;  ///< The compiled map, or what two or more spaces become.
};

/// A unigram tokenizer.json whose only pre-tokenizer is Metaspace. SentencePiece trims and merges
/// white space; such a file keeps whatever its normalizer leaves, as pieces of their own.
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

class SentencePiece final : public Segmenter {
 public:
  static constexpr std::string_view file_name = "sentencepiece.bpe.model";
  static constexpr int64_t unknown_id = 3;
  static constexpr int64_t max_nbest = 512;

  /// From the bytes of a model. Errors name `source`.
  static std::shared_ptr<SentencePiece> load(std::string_view caller, std::string_view source,
                                             std::string_view bytes);
  SentencePiece(std::unique_ptr<sentencepiece::SentencePieceProcessor> processor,
                std::string character_map);
  ~SentencePiece() override;

  /// In place of SentencePiece's own treatment of white space. For the loader.
  void keep_spaces(std::unique_ptr<KeptSpaces> rules) { kept_spaces_ = std::move(rules); }

  TokenizerFamily family() const override { return TokenizerFamily::xlm_roberta; }
  std::string normalize(std::string_view text) const override;
  void split(std::string_view text, int64_t unk_id, const text::Sampling* sampling,
             std::vector<int64_t>& ids) const override;
  void split_normalized(std::string_view text, int64_t unk_id, const text::Sampling* sampling,
                        std::vector<int64_t>& ids) const override;
  std::string join(const std::vector<std::string_view>& tokens) const override;
  SegmenterFiles files(const std::string& unk_token) const override;

 private:
  void split_words(std::string_view text, int64_t unk_id, const text::Sampling* sampling,
                   std::vector<int64_t>& ids) const;
  /// These give SentencePiece's own ids.
  std::vector<int> best_split(std::string_view text) const;
  std::vector<int> sample_best_splits(std::string_view text, double alpha, int count) const;
  std::vector<int> sample_all_splits(std::string_view text, double alpha) const;

  std::unique_ptr<sentencepiece::SentencePieceProcessor> processor_;
  std::string character_map_;
  std::unique_ptr<KeptSpaces> kept_spaces_;
  double unknown_score_ = 0;
};

}  // namespace thaw::detail
