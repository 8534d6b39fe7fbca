// All that a Tokenizer knows. It is shared and never changed: adding a token makes a new state.
#pragma once

#include <map>
#include <memory>

#include <thaw/text/tokenizer.h>

#include "text/tokenizer/segmenter.h"
#include "text/tokenizer/token_matcher.h"

namespace thaw::detail {

inline constexpr size_t max_added_token_bytes = 1024;

/// A token that is cut out of the text before the Segmenter sees it. It may also be one of the
/// Segmenter's own, and then has the id that it has there.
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

/// A token that is empty, blank, too long or not UTF-8 is an Error from `caller`.
void check_added_token(std::string_view caller, std::string_view token);

class TokenizerState {
 public:
  explicit TokenizerState(std::shared_ptr<const Segmenter> segmenter)
      : segmenter_(std::move(segmenter)) {}

  const Segmenter& segmenter() const { return *segmenter_; }
  const std::shared_ptr<const Segmenter>& shared_segmenter() const { return segmenter_; }
  const std::vector<AddedToken>& added() const { return added_; }
  /// Null unless the token was added.
  const AddedToken* find_added(std::string_view token) const;
  /// The added token, if any, that normalises to the same text as `token`.
  const AddedToken* find_alike(std::string_view token) const;

  int64_t size() const { return segmenter_->size() + static_cast<int64_t>(appended_.size()); }
  std::optional<int64_t> find(std::string_view token) const;
  /// An id outside the vocabulary is an Error from `caller`.
  void check_ids(std::string_view caller, const std::vector<int64_t>& ids) const;
  /// `id` must be in range.
  const std::string& token(int64_t id) const;
  bool is_special(int64_t id) const;

  /// Returns the id: the token's own if it has one, else the next. The id in `token` is ignored.
  /// Adding a token again can only make it special.
  int64_t add(AddedToken token);

  /// Appends the ids of `text`, which is valid UTF-8.
  void split(std::string_view text, const text::EncodeOptions& options,
             std::vector<int64_t>& ids) const;

  struct Settings {
    text::SpecialTokens special_tokens;
    int64_t cls_id = 0;
    int64_t sep_id = 0;
    int64_t pad_id = 0;
    int64_t unk_id = 0;
    /// False for a tokenizer.json that puts no special tokens around a text.
    bool has_frame = true;
    std::optional<int64_t> max_length;
    text::Side padding_side = text::Side::right;
    text::Side truncation_side = text::Side::right;
  };
  Settings settings;
  /// Makes these the special tokens, adding those that are missing.
  void set_special_tokens(const text::SpecialTokens& tokens);

 private:
  /// Appends the id of each match, and calls between(text) for what lies around them.
  template <class Between>
  void cut_out(const TokenMatcher& matcher, std::string_view text, bool split_special,
               std::vector<int64_t>& ids, const Between& between) const;

  std::shared_ptr<const Segmenter> segmenter_;
  std::vector<AddedToken> added_;
  std::vector<size_t> appended_;  // Places in added_ of the ids after the Segmenter's.
  std::map<std::string, size_t, std::less<>> places_;
  TokenMatcher exact_;
  TokenMatcher normalized_;
};

}  // namespace thaw::detail
