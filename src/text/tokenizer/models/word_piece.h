// BERT's model: a word is split greedily into the longest tokens that the vocabulary has.
#pragma once

#include "text/tokenizer/models/model.h"

namespace thaw::detail::tokenizing {

class WordPiece final : public TokenModel {
 public:
  static constexpr std::string_view file_name = "vocab.txt";

  struct Settings {
    std::string unk_token = "[UNK]";
    /// Marks a token that continues a word.
    std::string prefix = "##";
    /// A word of more characters is unknown.
    int64_t max_word_length = 100;
  };

  static std::shared_ptr<const WordPiece> read(const JsonValue& model);
  /// The tokens of a vocab.txt.
  static std::vector<std::string> read_list(const std::filesystem::path& path);
  WordPiece(std::vector<std::string> vocabulary, Settings settings);

  std::string_view type() const override { return "WordPiece"; }
  void tokenize(const Words& words, const TokenizeOptions& options,
                std::vector<ModelToken>& tokens) const override;
  Json describe(const std::string& unk_token) const override;
  std::vector<NamedBytes> files() const override;

 private:
  /// Appends the word's tokens, or nothing and false if some part of it is unknown.
  bool split_word(const Words& words, size_t word, std::vector<ModelToken>& tokens) const;
  std::optional<int64_t> find_continuation(std::string_view piece) const;

  Settings settings_;
  std::unordered_map<std::string_view, int64_t> continuations_;  // Without their prefix.
};

}  // namespace thaw::detail::tokenizing
