// All that a Tokenizer knows. It is shared and never changed: adding a token makes a new state.
#pragma once

#include <array>
#include <map>
#include <memory>

#include <thaw/text/tokenizer.h>

#include "text/tokenizer/pipeline.h"
#include "text/tokenizer/stages/frame.h"
#include "text/tokenizer/token_matcher.h"

namespace thaw::detail::tokenizing {

inline constexpr size_t max_added_token_bytes = 1024;

/// A token that is cut out of the text before the model sees it. It may also be one of the model's
/// own, and then has the id that it has there.
struct AddedToken {
  std::string content;
  int64_t id = 0;
  bool special = false;
  bool normalized = true;
  bool single_word = false;
  /// Whether it takes in the white space before it, and that after it.
  bool lstrip = false;
  bool rstrip = false;
};

/// A token that is empty, blank, too long or not UTF-8 is an Error from `caller`. Real vocabularies
/// have runs of spaces and line breaks, which `may_be_blank` lets pass.
void check_added_token(std::string_view caller, std::string_view token, bool may_be_blank = false);

struct TokenRole {
  const char* key;  ///< In tokenizer_config.json.
  std::string text::SpecialTokens::* token;
};

/// In the order in which transformers numbers the tokens that are new.
inline constexpr std::array<TokenRole, 7> token_roles = {
    {{"bos_token", &text::SpecialTokens::bos},
     {"eos_token", &text::SpecialTokens::eos},
     {"unk_token", &text::SpecialTokens::unk},
     {"sep_token", &text::SpecialTokens::sep},
     {"pad_token", &text::SpecialTokens::pad},
     {"cls_token", &text::SpecialTokens::cls},
     {"mask_token", &text::SpecialTokens::mask}}};

bool has_role(const text::SpecialTokens& tokens, std::string_view token);

class TokenizerState {
 public:
  explicit TokenizerState(std::shared_ptr<const Pipeline> pipeline)
      : pipeline_(std::move(pipeline)) {}

  const Pipeline& pipeline() const { return *pipeline_; }
  const TokenModel& model() const { return pipeline_->model(); }
  const std::vector<AddedToken>& added() const { return added_; }
  /// Finds those of added() that are matched after normalisation, or else those matched before it.
  const TokenMatcher& matcher(bool normalized) const { return normalized ? normalized_ : exact_; }
  /// Null unless the token was added.
  const AddedToken* find_added(std::string_view token) const;
  /// The added token, if any, that normalises to the same text as `token`.
  const AddedToken* find_alike(std::string_view token) const;

  int64_t size() const { return model().size() + std::ssize(appended_); }
  std::optional<int64_t> find(std::string_view token) const;
  /// An id outside the vocabulary is an Error from `caller`.
  void check_ids(std::string_view caller, const std::vector<int64_t>& ids) const;
  /// `id` must be in range.
  const std::string& token(int64_t id) const;
  bool is_special(int64_t id) const;

  /// Returns the id: the token's own if it has one, else the next. The id in `token` is ignored.
  /// Adding a token again can only make it special.
  int64_t add(AddedToken token);
  /// Makes these the special tokens, adding those that are missing.
  void set_special_tokens(const text::SpecialTokens& tokens);
  /// The same state, but only with the added tokens for which `keeps` is true. None that the
  /// settings use may go.
  TokenizerState filtered(const std::function<bool(const AddedToken&)>& keeps) const;

  struct Settings {
    text::SpecialTokens special_tokens;
    /// That of unk, else that of the model's own unknown token.
    std::optional<int64_t> unk_id;
    Frame frame;
    std::optional<int64_t> max_length;
    text::Side padding_side = text::Side::right;
    text::Side truncation_side = text::Side::right;
    /// Entries of tokenizer_config.json that save() passes on.
    Json config;
    /// Whether that names a class, which may look for the model's own files.
    bool has_class = false;
  };
  Settings settings;

 private:
  std::shared_ptr<const Pipeline> pipeline_;
  std::vector<AddedToken> added_;
  std::vector<size_t> appended_;  // Places in added_ of the ids after the model's.
  std::map<std::string, size_t, std::less<>> places_;
  TokenMatcher exact_;
  TokenMatcher normalized_;
};

}  // namespace thaw::detail::tokenizing

namespace thaw::text {
namespace tokenizing = detail::tokenizing;
}
