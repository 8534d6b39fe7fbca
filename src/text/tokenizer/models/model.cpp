#include "text/tokenizer/models/model.h"

#include <cmath>

#include "text/tokenizer/models/bpe.h"
#include "text/tokenizer/models/unigram.h"
#include "text/tokenizer/models/word_piece.h"

namespace thaw::detail::tokenizing {
namespace {

/// A word is one token, or unknown.
class WordLevel final : public TokenModel {
 public:
  using TokenModel::TokenModel;

  std::string_view type() const override { return "WordLevel"; }
  void tokenize(const Words& words, const TokenizeOptions& options,
                std::vector<ModelToken>& tokens) const override {
    for (size_t word = 0; word < words.ranges.size(); ++word) {
      const auto id = find(words.text.view(words.ranges[word]));
      tokens.push_back({id ? *id : options.unknown(), words.ranges[word], word});
    }
  }
  Json describe(const std::string& unk_token) const override {
    return {{"type", type()}, {"unk_token", unk_token}, {"vocab", describe_ids()}};
  }
};

}  // namespace

int64_t TokenizeOptions::unknown() const {
  if (!unk_id) {
    fail(encode_caller,
         "the vocabulary cannot spell a part of the text, and has no unknown token. ",
         "Give it one in TokenizerOptions::special_tokens.unk.");
  }
  return *unk_id;
}

TokenModel::TokenModel(std::vector<std::string> tokens, std::string unk_token)
    : tokens_(std::move(tokens)), unk_token_(std::move(unk_token)) {
  ids_.reserve(tokens_.size());
  for (int64_t id = 0; id < size(); ++id) {
    ids_.insert_or_assign(tokens_[id], id);
    longest_token_ = std::max(longest_token_, tokens_[id].size());
  }
}

Json TokenModel::describe_ids() const {
  Json vocabulary = Json::object();
  for (int64_t id = 0; id < size(); ++id) vocabulary[tokens_[id]] = id;
  return vocabulary;
}

bool TokenModel::spell_by_bytes(std::string_view bytes, ModelToken whole,
                                std::vector<ModelToken>& tokens) const {
  constexpr std::string_view digits = "0123456789ABCDEF";
  const size_t before = tokens.size();
  for (const unsigned char byte : bytes) {
    const auto id = find(std::string{'<', '0', 'x', digits[byte / 16], digits[byte % 16], '>'});
    if (!id) {
      tokens.resize(before);
      return false;
    }
    tokens.push_back({*id, whole.range, whole.word});
  }
  return true;
}

std::string model_type_of(const JsonValue& model) {
  return model["type"].text().value_or(model["merges"]   ? "BPE"
                                       : model["unk_id"] ? "Unigram"
                                                         : "WordPiece");
}

std::shared_ptr<const TokenModel> read_token_model(const JsonValue& model) {
  const std::string type = model_type_of(model);
  if (type == "BPE") return BytePairs::read(model);
  if (type == "WordPiece") return WordPiece::read(model);
  if (type == "Unigram") return Unigram::read(model);
  if (type != "WordLevel") model["type"].refuse_unsupported(type);
  return std::make_shared<WordLevel>(read_token_ids(model["vocab"]),
                                     model["unk_token"].text().value_or(""));
}

std::vector<std::string> read_token_ids(const JsonValue& vocabulary) {
  if (!vocabulary || !vocabulary.json().is_object()) vocabulary.refuse("an object of ids");
  const size_t limit = 2 * vocabulary.json().size();
  std::vector<std::string> tokens;
  for (const auto& entry : vocabulary.json().items()) {
    const double number = entry.value().is_number() ? entry.value().get<double>() : -1;
    if (number < 0 || number >= static_cast<double>(limit) || number != std::floor(number)) {
      vocabulary[entry.key()].refuse(concat("an id below ", limit));
    }
    const auto id = static_cast<size_t>(number);
    tokens.resize(std::max(tokens.size(), id + 1));
    if (!tokens[id].empty()) {
      fail(load_tokenizer_caller, vocabulary.place(), " gives the id ", id, " to both ",
           quote(tokens[id]), " and ", quote(entry.key()), ".");
    }
    tokens[id] = entry.key();
  }
  return tokens;
}

}  // namespace thaw::detail::tokenizing
