// XLM-RoBERTa's unigram model. SentencePiece itself finds its best split, as when it was trained:
// tokenizers breaks ties between splits in another way. The ids are fairseq's:
//
//     id             0    1      2     3      4 ...  n    n + 1
//     token          <s>  <pad>  </s>  <unk>  pieces      <mask>
//     SentencePiece  1           2     0      3 ...  n - 1
#pragma once

#include "text/tokenizer/models/unigram.h"

namespace sentencepiece {
class SentencePieceProcessor;
}

namespace thaw::detail::tokenizing {

class SentencePiece final : public Unigram {
 public:
  static constexpr std::string_view file_name = "sentencepiece.bpe.model";

  /// Whether the "model" of tokenizer.json is a unigram model with fairseq's ids.
  static bool is_described_by(const JsonValue& model);
  /// A model's file, with its pieces under fairseq's ids.
  static ModelFile read_file(const std::filesystem::path& path);
  /// The same from the "vocab" of tokenizer.json.
  static ModelFile read_described(const JsonValue& vocabulary, std::string character_map);

  /// Errors name `source`. Every word that it gets must start with ▁.
  SentencePiece(ModelFile file, std::string_view source);
  ~SentencePiece() override;

  std::vector<NamedBytes> files() const override { return {{std::string(file_name), bytes_}}; }

 private:
  std::vector<ModelToken> best_split(const Words& words,
                                     const TokenizeOptions& options) const override;

  std::unique_ptr<sentencepiece::SentencePieceProcessor> processor_;
  std::string bytes_;
};

}  // namespace thaw::detail::tokenizing
