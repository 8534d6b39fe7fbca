// Byte-pair encoding: a word starts as its characters, and neighbours merge in the order of a list.
#pragma once

#include <array>

#include "text/tokenizer/models/merges.h"
#include "text/tokenizer/models/model.h"

namespace thaw::detail::tokenizing {

class BytePairs final : public TokenModel {
 public:
  static constexpr std::string_view vocabulary_name = "vocab.json";
  static constexpr std::string_view merges_name = "merges.txt";

  struct Settings {
    /// Without one, a character that the vocabulary lacks is left out.
    std::string unk_token;
    std::string prefix;          ///< Marks a token that continues a word.
    std::string suffix;          ///< Marks a token that ends one.
    bool fuse_unk = false;       ///< A run of unknown characters is one token.
    bool byte_fallback = false;  ///< An unknown character is spelt by its bytes.
    bool ignore_merges = false;  ///< A word that is a token stays whole.
  };

  static std::shared_ptr<const BytePairs> read(const JsonValue& model);
  /// From the tokens of a vocab.json, and its merges.txt.
  static std::shared_ptr<const BytePairs> read(std::vector<std::string> vocabulary,
                                               const std::filesystem::path& merges,
                                               Settings settings);
  /// Without merges yet.
  BytePairs(std::vector<std::string> vocabulary, Settings settings);

  std::string_view type() const override { return "BPE"; }
  void tokenize(const Words& words, const TokenizeOptions& options,
                std::vector<ModelToken>& tokens) const override;
  Json describe(const std::string& unk_token) const override;
  std::vector<NamedBytes> files() const override;

 private:
  /// place() names the merge in an error.
  template <class Place>
  void add_merge(std::string_view left, std::string_view right, const Place& place);
  /// Appends a token for each character of the word.
  void spell_word(const Words& words, size_t word, const TokenizeOptions& options,
                  std::vector<ModelToken>& tokens) const;

  Settings settings_;
  Merges merges_;
  std::array<int32_t, 0x800> character_ids_{};  // Saves hashing the common ones. -1 for none.
};

}  // namespace thaw::detail::tokenizing
