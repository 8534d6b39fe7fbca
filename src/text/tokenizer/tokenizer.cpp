// The Tokenizer's vocabulary: looking tokens up, adding and removing them, and decoding.
#include <set>

#include <thaw/text/tokenizer.h>

#include "core/messages.h"
#include "text/tokenizer/state.h"

namespace thaw::text {

using detail::fail;
using detail::quote;

Tokenizer::Tokenizer(std::shared_ptr<const detail::TokenizerState> state)
    : state_(std::move(state)) {}

int64_t Tokenizer::size() const { return state_->size(); }

std::optional<int64_t> Tokenizer::find(std::string_view token) const { return state_->find(token); }

const SpecialTokens& Tokenizer::special_tokens() const { return state_->settings.special_tokens; }

std::optional<int64_t> Tokenizer::max_length() const { return state_->settings.max_length; }

int64_t Tokenizer::token_to_id(std::string_view token) const {
  return find(token).value_or(state_->settings.unk_id);
}

std::vector<int64_t> Tokenizer::tokens_to_ids(const std::vector<std::string>& tokens) const {
  std::vector<int64_t> ids;
  ids.reserve(tokens.size());
  for (const std::string& token : tokens) ids.push_back(token_to_id(token));
  return ids;
}

std::string Tokenizer::id_to_token(int64_t id) const {
  state_->check_ids("text::Tokenizer::id_to_token", {id});
  return state_->token(id);
}

std::vector<std::string> Tokenizer::ids_to_tokens(const std::vector<int64_t>& ids) const {
  state_->check_ids("text::Tokenizer::ids_to_tokens", ids);
  std::vector<std::string> tokens;
  tokens.reserve(ids.size());
  for (const int64_t id : ids) tokens.push_back(state_->token(id));
  return tokens;
}

std::vector<std::string> Tokenizer::tokens() const {
  std::vector<std::string> all = state_->segmenter().tokens();
  for (auto id = std::ssize(all); id < size(); ++id) all.push_back(state_->token(id));
  return all;
}

std::vector<int64_t> Tokenizer::special_tokens_mask(const std::vector<int64_t>& ids) const {
  state_->check_ids("text::Tokenizer::special_tokens_mask", ids);
  std::vector<int64_t> mask;
  mask.reserve(ids.size());
  for (const int64_t id : ids) mask.push_back(state_->is_special(id) ? 1 : 0);
  return mask;
}

std::string Tokenizer::decode(const std::vector<int64_t>& ids, const DecodeOptions& options) const {
  state_->check_ids("text::Tokenizer::decode", ids);
  std::vector<std::string_view> tokens;
  for (const int64_t id : ids) {
    if (options.skip_special_tokens && state_->is_special(id)) continue;
    tokens.emplace_back(state_->token(id));
  }
  return state_->segmenter().join(tokens);
}

void Tokenizer::add_tokens(const std::vector<std::string>& tokens) { add_tokens(tokens, {}); }

void Tokenizer::add_tokens(const std::vector<std::string>& tokens,
                           const AddedTokenOptions& options) {
  constexpr std::string_view caller = "text::Tokenizer::add_tokens";
  auto next = std::make_shared<detail::TokenizerState>(*state_);
  for (const std::string& token : tokens) {
    detail::check_added_token(caller, token);
    if (!options.special && next->find_added(token) == nullptr) {
      if (next->segmenter().normalize(token).find_first_not_of(' ') == std::string::npos) {
        fail(caller, "nothing is left of ", quote(token), " after normalisation, so no text could ",
             "match it. Add it as a special token.");
      }
      if (const detail::AddedToken* alike = next->find_alike(token)) {
        fail(caller, "after normalisation ", quote(token), " is the same as the added token ",
             quote(alike->content), ", so no text could match it.");
      }
    }
    next->add({.content = token,
               .special = options.special,
               .normalized = !options.special,
               .single_word = options.single_word});
  }
  state_ = std::move(next);
}

void Tokenizer::remove_tokens(const std::vector<std::string>& tokens) {
  constexpr std::string_view caller = "text::Tokenizer::remove_tokens";
  const std::set<std::string> removed(tokens.begin(), tokens.end());
  const auto& [cls, sep, pad, unk, mask] = special_tokens();
  for (const std::string& token : tokens) {
    if (state_->find_added(token) == nullptr) fail(caller, quote(token), " is not an added token.");
    if (token == cls || token == sep || token == pad || token == unk || token == mask) {
      fail(caller, quote(token), " is one of the special tokens that the tokenizer needs.");
    }
    // A placeholder's ids are rows of a table, which would have to move with them.
    const int64_t id = *find(token);
    for (const auto& [placeholder, count] : placeholders()) {
      if (id >= state_->segmenter().size() && id < *find(placeholder) + count) {
        fail(caller, "removing ", quote(token), " would change the ids of the placeholder ",
             quote(placeholder), ". Call unload_textual_inversion first.");
      }
    }
  }
  auto next = std::make_shared<detail::TokenizerState>(state_->shared_segmenter());
  next->settings = state_->settings;
  for (const detail::AddedToken& token : state_->added()) {
    if (!removed.contains(token.content)) next->add(token);
  }
  next->set_special_tokens(special_tokens());
  state_ = std::move(next);
}

}  // namespace thaw::text
