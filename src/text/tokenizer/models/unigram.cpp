#include "text/tokenizer/models/unigram.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace thaw::detail::tokenizing {
namespace {

std::vector<std::string> texts_of(const std::vector<ModelPiece>& pieces) {
  std::vector<std::string> texts;
  texts.reserve(pieces.size());
  for (const ModelPiece& piece : pieces) texts.push_back(piece.text);
  return texts;
}

}  // namespace

std::vector<ModelPiece> Unigram::read_pieces(const JsonValue& vocabulary) {
  if (!vocabulary || !vocabulary.json().is_array()) vocabulary.refuse("a list of pieces");
  std::vector<ModelPiece> pieces;
  for (const Json& entry : vocabulary.json()) {
    if (!entry.is_array() || entry.size() != 2 || !entry[0].is_string() || !entry[1].is_number() ||
        std::abs(entry[1].get<double>()) > std::numeric_limits<float>::max()) {
      fail(load_tokenizer_caller, "entry ", pieces.size(), " of ", vocabulary.place(),
           " is not a piece and its score.");
    }
    pieces.push_back({.text = entry[0].get<std::string>(), .score = entry[1].get<double>()});
  }
  return pieces;
}

std::shared_ptr<const Unigram> Unigram::read(const JsonValue& model) {
  const std::vector<ModelPiece> pieces = read_pieces(model["vocab"]);
  const std::optional<int64_t> unk_id = model["unk_id"].count();
  if (unk_id >= std::ssize(pieces)) model["unk_id"].refuse(concat("an id below ", pieces.size()));
  return std::make_shared<Unigram>(pieces, unk_id, model["byte_fallback"].flag().value_or(false));
}

Unigram::Unigram(const std::vector<ModelPiece>& pieces, std::optional<int64_t> unk_id,
                 bool byte_fallback)
    : TokenModel(texts_of(pieces), unk_id ? pieces[*unk_id].text : ""),
      tree_(tokens()),
      unk_id_(unk_id),
      byte_fallback_(byte_fallback) {
  constexpr double unknown_penalty = 10;  // Below the rarest piece.
  for (const ModelPiece& piece : pieces) scores_.push_back(piece.score);
  if (!scores_.empty()) unknown_score_ = std::ranges::min(scores_) - unknown_penalty;
}

std::vector<ModelToken> Unigram::best_split(const Words& words,
                                            const TokenizeOptions& options) const {
  /// The last piece of the best split that ends at some byte.
  struct Ending {
    double score = 0;
    int32_t id = 0;
    uint32_t length = 0;
  };
  std::vector<ModelToken> pieces;
  pieces.reserve(words.text.size() / 3 + 1);
  std::vector<Ending> best;
  for (size_t word = 0; word < words.ranges.size(); ++word) {
    const std::string_view text = words.text.view(words.ranges[word]);
    best.assign(text.size() + 1, {});
    for (size_t at = 0; at < text.size(); next_character(text, at)) {
      for_each_piece(text.substr(at), options, [&](int64_t id, size_t length, double score) {
        Ending& ending = best[at + length];
        if (ending.length > 0 && ending.score >= best[at].score + score) return;
        ending = {best[at].score + score, static_cast<int32_t>(id), static_cast<uint32_t>(length)};
      });
    }
    const auto first = std::ssize(pieces);
    const size_t start = words.ranges[word].begin;
    for (size_t end = text.size(); end > 0; end -= best[end].length) {
      pieces.push_back({best[end].id, {start + end - best[end].length, start + end}, word});
    }
    std::reverse(pieces.begin() + first, pieces.end());
  }
  return pieces;
}

void Unigram::tokenize(const Words& words, const TokenizeOptions& options,
                       std::vector<ModelToken>& tokens) const {
  const std::vector<ModelToken> pieces = options.sampling != nullptr
                                             ? sample_split(*this, words, options)
                                             : best_split(words, options);
  const auto is_unknown = [&](const ModelToken& piece) {
    return piece.id == unknown_piece || piece.id == unk_id_;
  };
  for (size_t at = 0; at < pieces.size();) {
    ModelToken token = pieces[at++];
    if (is_unknown(token)) {
      // A run of unknown characters is one token.
      for (; at < pieces.size() && pieces[at].word == token.word && is_unknown(pieces[at]); ++at) {
        token.range.end = pieces[at].range.end;
      }
      const std::string_view text = words.text.view(token.range);
      if (byte_fallback_ && text != unk_token() && spell_by_bytes(text, token, tokens)) continue;
      token.id = options.unknown();
    }
    tokens.push_back(token);
  }
}

Json Unigram::describe(const std::string& /*unk_token*/) const {
  Json vocabulary = Json::array();
  for (int64_t id = 0; id < size(); ++id) {
    vocabulary.push_back(Json::array({tokens()[id], scores_[id]}));
  }
  return {{"type", type()},
          {"unk_id", unk_id_ ? Json(*unk_id_) : Json()},
          {"byte_fallback", byte_fallback_},
          {"vocab", std::move(vocabulary)}};
}

}  // namespace thaw::detail::tokenizing
