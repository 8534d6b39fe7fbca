// From ids back to text, all at once or as they come.
#include <algorithm>
#include <utility>

#include <thaw/text/tokenizer.h>

#include "text/tokenizer/state.h"

namespace thaw::text {
namespace {

/// How a token is decoded depends on its neighbours, and on whether it is the first.
constexpr size_t context_ids = 8;

std::string decode_ids(const tokenizing::TokenizerState& state, const std::vector<int64_t>& ids,
                       const DecodeOptions& options, bool is_partial) {
  tokenizing::Decoding decoding{.is_partial = is_partial};
  decoding.tokens.reserve(ids.size());
  for (const int64_t id : ids) {
    if (options.skip_special_tokens && state.is_special(id)) continue;
    decoding.tokens.push_back(state.token(id));
  }
  return state.pipeline().decode(std::move(decoding));
}

}  // namespace

std::string Tokenizer::decode(const std::vector<int64_t>& ids, const DecodeOptions& options) const {
  state_->check_ids("text::Tokenizer::decode", ids);
  return decode_ids(*state_, ids, options, false);
}

StreamDecoder::StreamDecoder(const Tokenizer& tokenizer, const std::vector<int64_t>& prompt,
                             const DecodeOptions& options)
    : state_(tokenizer.state_), options_(options) {
  state_->check_ids("text::StreamDecoder", prompt);
  for (auto id = prompt.rbegin(); id != prompt.rend() && context_.size() < context_ids; ++id) {
    if (options.skip_special_tokens && state_->is_special(*id)) continue;
    context_.insert(context_.begin(), *id);
  }
  const std::string text = decode_ids(*state_, context_, {}, true);
  held_ = text.substr(text.size() - tokenizing::incomplete_end(text));
}

std::string StreamDecoder::push(int64_t id) {
  state_->check_ids("text::StreamDecoder::push", {id});
  if (options_.skip_special_tokens && state_->is_special(id)) return {};
  std::vector<int64_t> ids = context_;
  const std::string before = decode_ids(*state_, ids, {}, true);
  ids.push_back(id);
  const std::string after = decode_ids(*state_, ids, {}, true);
  if (ids.size() > context_ids) ids.erase(ids.begin());
  context_ = std::move(ids);

  std::string text = std::move(held_).append(std::ranges::mismatch(before, after).in2, after.end());
  const size_t whole = text.size() - tokenizing::incomplete_end(text);
  held_ = text.substr(whole);
  text.resize(whole);
  return tokenizing::repair_sequences(text);
}

std::string StreamDecoder::finish() {
  return tokenizing::repair_sequences(std::exchange(held_, {}));
}

}  // namespace thaw::text
