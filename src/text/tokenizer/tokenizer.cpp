// The Tokenizer's vocabulary: looking tokens up, and adding and removing them.
#include <set>

#include <thaw/text/tokenizer.h>

#include "core/messages.h"
#include "text/tokenizer/state.h"

namespace thaw::text {

using detail::fail;
using detail::quote;

Tokenizer::Tokenizer(std::shared_ptr<const tokenizing::TokenizerState> state)
    : state_(std::move(state)) {}

int64_t Tokenizer::size() const { return state_->size(); }

std::optional<int64_t> Tokenizer::find(std::string_view token) const { return state_->find(token); }

const SpecialTokens& Tokenizer::special_tokens() const { return state_->settings.special_tokens; }

int64_t Tokenizer::pad_id() const {
  const std::string& pad = special_tokens().pad;
  return pad.empty() ? end_id().value_or(0) : token_to_id(pad);
}

std::optional<int64_t> Tokenizer::end_id() const {
  const SpecialTokens& special = special_tokens();
  const std::string& end = special.eos.empty() ? special.sep : special.eos;
  return end.empty() ? std::nullopt : find(end);
}

std::optional<int64_t> Tokenizer::max_length() const { return state_->settings.max_length; }

int64_t Tokenizer::token_to_id(std::string_view token) const {
  std::optional<int64_t> id = find(token);
  if (!id) id = state_->settings.unk_id;
  if (!id) {
    fail("text::Tokenizer::token_to_id", "the vocabulary has neither ", quote(token),
         " nor an unknown token.");
  }
  return *id;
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
  std::vector<std::string> all = state_->model().tokens();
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

void Tokenizer::add_tokens(const std::vector<std::string>& tokens) { add_tokens(tokens, {}); }

void Tokenizer::add_tokens(const std::vector<std::string>& tokens,
                           const AddedTokenOptions& options) {
  constexpr std::string_view caller = "text::Tokenizer::add_tokens";
  auto next = std::make_shared<tokenizing::TokenizerState>(*state_);
  for (const std::string& token : tokens) {
    tokenizing::check_added_token(caller, token);
    if (!options.special && next->find_added(token) == nullptr) {
      if (next->pipeline().normalize(token).find_first_not_of(' ') == std::string::npos) {
        fail(caller, "nothing is left of ", quote(token), " after normalisation, so no text could ",
             "match it. Add it as a special token.");
      }
      if (const tokenizing::AddedToken* alike = next->find_alike(token)) {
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
  for (const std::string& token : tokens) {
    if (state_->find_added(token) == nullptr) fail(caller, quote(token), " is not an added token.");
    const int64_t id = *find(token);
    if (tokenizing::has_role(special_tokens(), token) || state_->settings.frame.has_token(id)) {
      fail(caller, quote(token), " is one of the special tokens that the tokenizer needs.");
    }
    // A placeholder's ids are rows of a table, which would have to move with them.
    for (const auto& [placeholder, count] : placeholders()) {
      if (id >= state_->model().size() && id < *find(placeholder) + count) {
        fail(caller, "removing ", quote(token), " would change the ids of the placeholder ",
             quote(placeholder), ". Call unload_textual_inversion first.");
      }
    }
  }
  state_ = std::make_shared<tokenizing::TokenizerState>(state_->filtered(
      [&](const tokenizing::AddedToken& token) { return !removed.contains(token.content); }));
}

}  // namespace thaw::text
