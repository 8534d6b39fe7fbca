// The unigram model: each piece has a score, and a word is split so that their sum is the highest.
#pragma once

#include "text/tokenizer/model_proto.h"
#include "text/tokenizer/models/model.h"
#include "text/tokenizer/models/prefix_tree.h"
#include "text/tokenizer/utf8.h"

namespace thaw::detail::tokenizing {

class Unigram : public TokenModel {
 public:
  static constexpr int64_t max_nbest = 512;
  /// Stands for a character that no piece spells.
  static constexpr int64_t unknown_piece = -1;

  static std::shared_ptr<const Unigram> read(const JsonValue& model);
  static std::vector<ModelPiece> read_pieces(const JsonValue& vocabulary);
  /// `unk_id` must be the id of a piece.
  Unigram(const std::vector<ModelPiece>& pieces, std::optional<int64_t> unk_id, bool byte_fallback);

  std::string_view type() const final { return "Unigram"; }
  void tokenize(const Words& words, const TokenizeOptions& options,
                std::vector<ModelToken>& tokens) const final;
  Json describe(const std::string& unk_token) const final;

  /// Calls visit(id, length, score) for each way to split off the start of `text`.
  template <class Visit>
  void for_each_piece(std::string_view text, const TokenizeOptions& options,
                      const Visit& visit) const {
    size_t first_character = 0;
    next_character(text, first_character);
    bool is_known = false;
    tree_.for_each_prefix(text, [&](int64_t id, size_t length) {
      if (options.is_barred && options.is_barred(id)) return;
      is_known = is_known || length == first_character;
      visit(id, length, scores_[id]);
    });
    if (!is_known) visit(unknown_piece, first_character, unknown_score_);
  }

 protected:
  /// The best split of every word. Some of the pieces may be unknown_piece.
  virtual std::vector<ModelToken> best_split(const Words& words,
                                             const TokenizeOptions& options) const;

 private:
  PrefixTree tree_;
  std::vector<double> scores_;
  double unknown_score_ = 0;
  std::optional<int64_t> unk_id_;
  bool byte_fallback_;
};

/// A random split in place of the best, by options.sampling.
std::vector<ModelToken> sample_split(const Unigram& model, const Words& words,
                                     const TokenizeOptions& options);

}  // namespace thaw::detail::tokenizing
