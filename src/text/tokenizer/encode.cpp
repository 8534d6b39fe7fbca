// From text to rows of ids: splitting, cutting to length, and the special tokens around them.
#include <algorithm>
#include <cmath>
#include <span>

#include <thaw/text/tokenizer.h>

#include "core/messages.h"
#include "text/tokenizer/sentence_piece.h"
#include "text/tokenizer/state.h"
#include "text/tokenizer/utf8.h"

namespace thaw::text {
namespace {

using detail::fail;
using detail::TokenizerState;
using Ids = std::vector<int64_t>;

constexpr std::string_view encode_caller = "text::Tokenizer::encode";

void check_sampling(const TokenizerState& state, const Sampling& sampling) {
  if (state.segmenter().family() != detail::TokenizerFamily::xlm_roberta) {
    fail(encode_caller, "sampling needs a SentencePiece model, and this tokenizer is WordPiece.");
  }
  if (!std::isfinite(sampling.alpha) || sampling.alpha < 0) {
    fail(encode_caller, "sampling.alpha must be finite and at least 0, not ", sampling.alpha, ".");
  }
  constexpr int64_t most = detail::SentencePiece::max_nbest;
  if (sampling.nbest && (*sampling.nbest < 1 || *sampling.nbest > most)) {
    fail(encode_caller, "sampling.nbest must be from 1 to ", most, ", not ", *sampling.nbest,
         ". Leave it out to draw among all splits.");
  }
}

/// Puts a placeholder's other ids after its first, unless the text had them there already.
Ids with_all_vectors(const Ids& ids, const TokenizerState& state,
                     const Vocabulary::Placeholders& placeholders) {
  Ids expanded;
  expanded.reserve(ids.size());
  for (size_t at = 0; at < ids.size(); ++at) {
    const int64_t id = ids[at];
    expanded.push_back(id);
    if (id < state.segmenter().size()) continue;
    const auto placeholder = placeholders.find(state.token(id));
    if (placeholder == placeholders.end()) continue;
    for (int64_t next = id + 1; next < id + placeholder->second; ++next) {
      expanded.push_back(next);
      if (at + 1 < ids.size() && ids[at + 1] == next) ++at;
    }
  }
  return expanded;
}

Ids split_text(const TokenizerState& state, const Vocabulary::Placeholders& placeholders,
               std::string_view text, const EncodeOptions& options) {
  if (options.sampling) check_sampling(state, *options.sampling);
  Ids ids;
  ids.reserve(text.size() / 4 + 2);
  if (detail::is_utf8(text)) {
    state.split(text, options, ids);
  } else {
    state.split(detail::repair_utf8(text), options, ids);
  }
  if (placeholders.empty()) return ids;
  return with_all_vectors(ids, state, placeholders);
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

/// `second` is null for a single text.
Encoding frame(const TokenizerState& state, const Ids& first, const Ids* second,
               const EncodeOptions& options) {
  const bool is_bert = state.segmenter().family() == detail::TokenizerFamily::bert;
  const bool framed = options.add_special_tokens && state.settings.has_frame;
  const int64_t around = !framed ? 0 : second == nullptr ? 2 : is_bert ? 3 : 4;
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
  for (Ids* list : {&row.ids, &row.type_ids, &row.special_tokens_mask}) list->reserve(length);
  int64_t type = 0;
  const auto append = [&](std::span<const int64_t> ids, int64_t is_special) {
    row.ids.insert(row.ids.end(), ids.begin(), ids.end());
    row.type_ids.resize(row.ids.size(), type);
    row.special_tokens_mask.resize(row.ids.size(), is_special);
  };
  const auto append_special = [&](int64_t id) {
    if (framed) append({&id, 1}, 1);
  };
  const auto append_text = [&](std::span<const int64_t> ids, int64_t count) {
    const Side side = options.truncation_side.value_or(state.settings.truncation_side);
    append(side == Side::right ? ids.first(count) : ids.last(count), 0);
    append_special(state.settings.sep_id);
  };
  append_special(state.settings.cls_id);
  append_text(first, kept.first);
  if (second != nullptr) {
    if (is_bert || !state.settings.has_frame) {
      type = 1;
    } else {
      append_special(state.settings.sep_id);
    }
    append_text(*second, kept.second);
  }
  return row;
}

}  // namespace

Encoding Tokenizer::encode(std::string_view text, const EncodeOptions& options) const {
  return frame(*state_, split_text(*state_, placeholders(), text, options), nullptr, options);
}

Encoding Tokenizer::encode_pair(std::string_view first, std::string_view second,
                                const EncodeOptions& options) const {
  const Ids first_ids = split_text(*state_, placeholders(), first, options);
  const Ids second_ids = split_text(*state_, placeholders(), second, options);
  return frame(*state_, first_ids, &second_ids, options);
}

Encoding Tokenizer::encode_ids(const Ids& ids, const EncodeOptions& options) const {
  state_->check_ids("text::Tokenizer::encode_ids", ids);
  return frame(*state_, ids, nullptr, options);
}

Encoding Tokenizer::encode_id_pair(const Ids& first, const Ids& second,
                                   const EncodeOptions& options) const {
  for (const Ids* ids : {&first, &second}) {
    state_->check_ids("text::Tokenizer::encode_id_pair", *ids);
  }
  return frame(*state_, first, &second, options);
}

std::vector<std::string> Tokenizer::tokenize(std::string_view text) const {
  return ids_to_tokens(split_text(*state_, placeholders(), text, {}));
}

}  // namespace thaw::text
