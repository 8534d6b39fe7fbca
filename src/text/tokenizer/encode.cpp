// From text to rows of ids: cutting its tokens to length, and the special tokens around them.
#include <algorithm>
#include <span>

#include <thaw/text/tokenizer.h>

#include "core/messages.h"
#include "text/tokenizer/split.h"

namespace thaw::text {
namespace {

using detail::fail;
using tokenizing::encode_caller;
using tokenizing::TextToken;
using tokenizing::TokenizerState;
using TextTokens = std::vector<TextToken>;

bool is_space_token(std::string_view token) { return token == "Ġ" || token == "▁"; }

/// Puts a placeholder's other ids after its first, unless the text had them there already.
TextTokens with_all_vectors(TextTokens tokens, const TokenizerState& state,
                            const Vocabulary::Placeholders& placeholders) {
  if (placeholders.empty()) return tokens;
  TextTokens expanded;
  expanded.reserve(tokens.size());
  for (size_t at = 0; at < tokens.size(); ++at) {
    const TextToken token = expanded.emplace_back(tokens[at]);
    if (token.id < state.model().size()) continue;
    const auto placeholder = placeholders.find(state.token(token.id));
    if (placeholder == placeholders.end()) continue;
    for (int64_t next = token.id + 1; next < token.id + placeholder->second; ++next) {
      // Some models have a token for the space between the two.
      const bool has_space = at + 2 < tokens.size() && tokens[at + 2].id == next &&
                             is_space_token(state.token(tokens[at + 1].id));
      if (has_space) ++at;
      const bool is_spelt_out = at + 1 < tokens.size() && tokens[at + 1].id == next;
      expanded.push_back(is_spelt_out ? tokens[++at] : TextToken{next, token.word, token.offsets});
    }
  }
  return expanded;
}

TextTokens tokens_of_ids(std::string_view caller, const TokenizerState& state,
                         const std::vector<int64_t>& ids, const EncodeOptions& options) {
  if (options.offsets) fail(caller, "ids have no offsets. Encode their text.");
  state.check_ids(caller, ids);
  TextTokens tokens;
  tokens.reserve(ids.size());
  for (const int64_t id : ids) tokens.push_back({.id = id});
  return tokens;
}

EncodeOptions with_offsets(EncodeOptions options) {
  options.offsets = true;
  return options;
}

/// How many ids each text keeps so that together they fit `budget`.
std::pair<int64_t, int64_t> kept_lengths(int64_t first, int64_t second, int64_t budget,
                                         Truncation truncation) {
  if (first + second <= budget) return {first, second};
  if (truncation == Truncation::longest_first) {
    // An odd id goes to the longer text, or to the second of two equal ones.
    const int64_t shorter = std::min({first, second, budget / 2});
    return first > second ? std::pair(budget - shorter, shorter)
                          : std::pair(shorter, budget - shorter);
  }
  const bool cuts_first = truncation == Truncation::only_first;
  const int64_t whole = cuts_first ? second : first;
  if (whole >= budget) {
    fail(encode_caller, "max_length leaves room for ", budget, " ids and the ",
         cuts_first ? "second" : "first", " text has ", whole, ", but only the other may be cut.");
  }
  return cuts_first ? std::pair(budget - whole, whole) : std::pair(whole, budget - whole);
}

/// Appends tokens of the text `sequence`, or of the frame if that is -1.
void append_tokens(std::span<const TextToken> tokens, int64_t type_id, int64_t sequence,
                   bool has_offsets, Encoding& row) {
  for (const TextToken& token : tokens) row.ids.push_back(token.id);
  row.type_ids.resize(row.ids.size(), type_id);
  row.special_tokens_mask.resize(row.ids.size(), sequence < 0 ? 1 : 0);
  if (!has_offsets) return;
  for (const TextToken& token : tokens) {
    row.offsets.push_back(token.offsets);
    row.word_ids.push_back(token.word);
  }
  row.sequence_ids.resize(row.ids.size(), sequence);
}

/// `second` is null for a single text.
Encoding frame(const TokenizerState& state, const TextTokens& first, const TextTokens* second,
               const EncodeOptions& options) {
  using Item = tokenizing::Frame::Item;
  const auto& items = second == nullptr ? state.settings.frame.single : state.settings.frame.pair;
  if (items.empty()) fail(encode_caller, "the tokenizer's template for a pair lacks A or B.");
  const int64_t around =
      options.add_special_tokens ? std::ranges::count(items, Item::Kind::token, &Item::kind) : 0;
  std::pair<int64_t, int64_t> kept(std::ssize(first), second != nullptr ? std::ssize(*second) : 0);
  if (options.max_length) {
    if (*options.max_length < around) {
      fail(encode_caller, "max_length is ", *options.max_length, ", but the special tokens alone ",
           "take ", around, ".");
    }
    kept = kept_lengths(kept.first, kept.second, *options.max_length - around, options.truncation);
  }

  Encoding row;
  const auto length = static_cast<size_t>(around + kept.first + kept.second);
  for (auto* list : {&row.ids, &row.type_ids, &row.special_tokens_mask}) list->reserve(length);
  const Side side = options.truncation_side.value_or(state.settings.truncation_side);
  for (const Item& item : items) {
    if (item.kind != Item::Kind::token) {
      const bool is_first = item.kind == Item::Kind::first || second == nullptr;
      const std::span tokens = is_first ? first : *second;
      const int64_t count = is_first ? kept.first : kept.second;
      append_tokens(side == Side::right ? tokens.first(count) : tokens.last(count), item.type_id,
                    is_first ? 0 : 1, options.offsets, row);
    } else if (options.add_special_tokens) {
      const TextToken token{.id = item.id, .word = -1};
      append_tokens({&token, 1}, item.type_id, -1, options.offsets, row);
    }
  }
  return row;
}

/// `Input` is a text or its words.
template <class Input>
Encoding encode_input(const TokenizerState& state, const Vocabulary::Placeholders& placeholders,
                      const Input& first, const Input* second, const EncodeOptions& options) {
  const auto split = [&](const Input& input) {
    return with_all_vectors(tokenizing::split_text(state, input, options), state, placeholders);
  };
  const TextTokens first_tokens = split(first);
  if (second == nullptr) return frame(state, first_tokens, nullptr, options);
  const TextTokens second_tokens = split(*second);
  return frame(state, first_tokens, &second_tokens, options);
}

}  // namespace

Encoding Tokenizer::encode(std::string_view text, const EncodeOptions& options) const {
  return encode_input<std::string_view>(*state_, placeholders(), text, nullptr, options);
}

Encoding Tokenizer::encode_pair(std::string_view first, std::string_view second,
                                const EncodeOptions& options) const {
  return encode_input(*state_, placeholders(), first, &second, options);
}

Encoding Tokenizer::encode_words(const std::vector<std::string>& words,
                                 const EncodeOptions& options) const {
  return encode_input<std::vector<std::string>>(*state_, placeholders(), words, nullptr,
                                                with_offsets(options));
}

Encoding Tokenizer::encode_word_pair(const std::vector<std::string>& first,
                                     const std::vector<std::string>& second,
                                     const EncodeOptions& options) const {
  return encode_input(*state_, placeholders(), first, &second, with_offsets(options));
}

Encoding Tokenizer::encode_ids(const std::vector<int64_t>& ids,
                               const EncodeOptions& options) const {
  constexpr std::string_view caller = "text::Tokenizer::encode_ids";
  return frame(*state_, tokens_of_ids(caller, *state_, ids, options), nullptr, options);
}

Encoding Tokenizer::encode_id_pair(const std::vector<int64_t>& first,
                                   const std::vector<int64_t>& second,
                                   const EncodeOptions& options) const {
  constexpr std::string_view caller = "text::Tokenizer::encode_id_pair";
  const TextTokens first_tokens = tokens_of_ids(caller, *state_, first, options);
  const TextTokens second_tokens = tokens_of_ids(caller, *state_, second, options);
  return frame(*state_, first_tokens, &second_tokens, options);
}

std::vector<std::string> Tokenizer::tokenize(std::string_view text) const {
  return ids_to_tokens(encode(text, {.add_special_tokens = false}).ids);
}

}  // namespace thaw::text
