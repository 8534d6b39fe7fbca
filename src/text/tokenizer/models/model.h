// The stage that splits words into the tokens of a fixed vocabulary: BPE, WordPiece or Unigram.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "text/tokenizer/json_value.h"
#include "text/tokenizer/stages/text.h"

namespace thaw::text {
struct Sampling;
}

namespace thaw::detail::tokenizing {

struct ModelToken {
  int64_t id;
  ByteRange range;  ///< In the text of the Words.
  size_t word;      ///< An index of their ranges.
};

struct TokenizeOptions {
  /// The id for what the vocabulary cannot spell. It is an Error if there is none.
  int64_t unknown() const;

  std::optional<int64_t> unk_id;
  const text::Sampling* sampling = nullptr;
  /// If it is set, a unigram model passes over the pieces for which it is true.
  std::function<bool(int64_t)> is_barred;
};

struct NamedBytes {
  std::string name;
  std::string bytes;
};

class TokenModel {
 public:
  /// A token that is listed twice is found by its later id, as in transformers.
  TokenModel(std::vector<std::string> tokens, std::string unk_token);
  virtual ~TokenModel() = default;
  TokenModel(const TokenModel&) = delete;
  TokenModel& operator=(const TokenModel&) = delete;

  const std::vector<std::string>& tokens() const { return tokens_; }
  int64_t size() const { return std::ssize(tokens_); }
  /// In bytes.
  size_t longest_token() const { return longest_token_; }
  /// Empty if the model has none.
  const std::string& unk_token() const { return unk_token_; }
  std::optional<int64_t> find(std::string_view token) const {
    const auto found = ids_.find(token);
    return found == ids_.end() ? std::nullopt : std::optional(found->second);
  }

  /// As tokenizer.json names it.
  virtual std::string_view type() const = 0;
  /// Appends the tokens of all the words.
  virtual void tokenize(const Words& words, const TokenizeOptions& options,
                        std::vector<ModelToken>& tokens) const = 0;
  /// The "model" of tokenizer.json.
  virtual Json describe(const std::string& unk_token) const = 0;
  /// The files that held such a model before there was tokenizer.json.
  virtual std::vector<NamedBytes> files() const { return {}; }

 protected:
  /// {token: id}.
  Json describe_ids() const;
  /// Appends <0x0A> and the like, one for each of `bytes` and all with the place of `whole`. False,
  /// and nothing is appended, unless the vocabulary has them all.
  bool spell_by_bytes(std::string_view bytes, ModelToken whole,
                      std::vector<ModelToken>& tokens) const;

 private:
  std::vector<std::string> tokens_;
  std::unordered_map<std::string_view, int64_t> ids_;
  std::string unk_token_;
  size_t longest_token_ = 0;
};

/// The type of the "model" of tokenizer.json, which old files do not name.
std::string model_type_of(const JsonValue& model);
/// A type that thaw lacks is refused by name.
std::shared_ptr<const TokenModel> read_token_model(const JsonValue& model);
/// The tokens of {token: id}, by id. Gaps among the ids become empty tokens.
std::vector<std::string> read_token_ids(const JsonValue& vocabulary);

}  // namespace thaw::detail::tokenizing
