#include "text/tokenizer/state.h"

#include "core/messages.h"
#include "text/tokenizer/utf8.h"

namespace thaw::detail::tokenizing {

void check_added_token(std::string_view caller, std::string_view token, bool may_be_blank) {
  if (token.find_first_not_of(may_be_blank ? "" : " \t\r\n") == std::string_view::npos) {
    fail(caller, "a token cannot be empty or blank.");
  }
  if (!is_utf8(token)) fail(caller, "the token ", quote(repair_utf8(token)), " is not UTF-8.");
  if (token.size() > max_added_token_bytes) {
    fail(caller, "the token ", quote(token), " has ", token.size(), " bytes; the limit is ",
         max_added_token_bytes, ".");
  }
}

bool has_role(const text::SpecialTokens& tokens, std::string_view token) {
  return std::ranges::any_of(token_roles,
                             [&](TokenRole role) { return tokens.*role.token == token; });
}

const AddedToken* TokenizerState::find_added(std::string_view token) const {
  const auto place = places_.find(token);
  return place == places_.end() ? nullptr : &added_[place->second];
}

const AddedToken* TokenizerState::find_alike(std::string_view token) const {
  const std::string normalized = pipeline_->normalize(token);
  const auto match = normalized_.find(normalized);
  return match && match->end - match->begin == normalized.size() ? &added_[match->index] : nullptr;
}

std::optional<int64_t> TokenizerState::find(std::string_view token) const {
  const AddedToken* added = find_added(token);
  return added != nullptr ? added->id : model().find(token);
}

void TokenizerState::check_ids(std::string_view caller, const std::vector<int64_t>& ids) const {
  for (const int64_t id : ids) {
    if (id < 0 || id >= size()) {
      fail(caller, "the id ", id, " is outside the vocabulary, whose ids run from 0 to ",
           size() - 1, ".");
    }
  }
}

const std::string& TokenizerState::token(int64_t id) const {
  const int64_t own = model().size();
  return id < own ? model().tokens()[id] : added_[appended_[id - own]].content;
}

bool TokenizerState::is_special(int64_t id) const {
  const AddedToken* added = find_added(token(id));
  return added != nullptr && added->special;
}

int64_t TokenizerState::add(AddedToken token) {
  const auto [place, is_new] = places_.try_emplace(token.content, added_.size());
  if (!is_new) {
    added_[place->second].special |= token.special;
    return added_[place->second].id;
  }
  token.id = model().find(token.content).value_or(size());
  if (token.id == size()) appended_.push_back(place->second);
  if (token.normalized) {
    normalized_.add(pipeline_->normalize(token.content), place->second);
  } else {
    exact_.add(token.content, place->second);
  }
  return added_.emplace_back(std::move(token)).id;
}

void TokenizerState::set_special_tokens(const text::SpecialTokens& tokens) {
  for (const TokenRole role : token_roles) {
    const std::string& token = tokens.*role.token;
    if (!token.empty()) add({.content = token, .special = true, .normalized = false});
  }
  settings.special_tokens = tokens;
  const std::string& unk = tokens.unk.empty() ? model().unk_token() : tokens.unk;
  settings.unk_id = unk.empty() ? std::nullopt : find(unk);
}

TokenizerState TokenizerState::filtered(const std::function<bool(const AddedToken&)>& keeps) const {
  TokenizerState next(pipeline_);
  next.settings = settings;
  for (const AddedToken& token : added_) {
    if (keeps(token)) next.add(token);
  }
  next.set_special_tokens(settings.special_tokens);
  next.settings.frame.for_each_token([&](int64_t& id, bool /*is_before_text*/) {
    if (id >= model().size()) id = next.find(token(id)).value();
  });
  return next;
}

}  // namespace thaw::detail::tokenizing
