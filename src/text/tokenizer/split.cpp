#include "text/tokenizer/split.h"

#include <cmath>

#include "text/tokenizer/models/unigram.h"
#include "text/tokenizer/stages/byte_level.h"

namespace thaw::detail::tokenizing {
namespace {

void check_sampling(const TokenModel& model, const text::Sampling& sampling) {
  if (model.type() != "Unigram") {
    fail(encode_caller, "sampling needs a unigram model, and this tokenizer is ", model.type(),
         ".");
  }
  if (!std::isfinite(sampling.alpha) || sampling.alpha < 0) {
    fail(encode_caller, "sampling.alpha must be finite and at least 0, not ", sampling.alpha, ".");
  }
  if (sampling.nbest && (*sampling.nbest < 1 || *sampling.nbest > Unigram::max_nbest)) {
    fail(encode_caller, "sampling.nbest must be from 1 to ", Unigram::max_nbest, ", not ",
         *sampling.nbest, ". Leave it out to draw among all splits.");
  }
}

/// How many spaces a token starts with, and how many it ends with.
std::pair<int64_t, int64_t> count_outer_spaces(std::string_view token) {
  int64_t leading = 0;
  int64_t trailing = 0;
  bool is_blank = true;
  for (size_t at = 0; at < token.size();) {
    const char32_t character = next_character(token, at);
    const bool is_space = character == byte_level_space || is_white_space(character);
    is_blank = is_blank && is_space;
    leading += is_blank ? 1 : 0;
    trailing = is_space ? trailing + 1 : 0;
  }
  return {leading, trailing};
}

class TextSplitter {
 public:
  TextSplitter(const TokenizerState& state, const text::EncodeOptions& options, bool takes_words)
      : state_(state), options_(options), takes_words_(takes_words) {
    model_options_.unk_id = state.settings.unk_id;
    if (options.sampling) {
      check_sampling(state.model(), *options.sampling);
      model_options_.sampling = &*options.sampling;
    }
    if (options.split_special_tokens) {
      model_options_.is_barred = [&state](int64_t id) { return state.is_special(id); };
    }
  }

  /// Appends to `tokens`.
  void split(std::string_view input) {
    input_ = input;
    const Pipeline& pipeline = state_.pipeline();
    Text text = Text::from(input, options_.offsets || pipeline.needs_origins());
    cut_out_added(std::move(text), false, [&](Text part) {
      pipeline.normalize(part);
      cut_out_added(std::move(part), true, [&](Text rest) { run_model(std::move(rest)); });
    });
  }

  std::vector<TextToken> tokens;

 private:
  /// Appends each added token, and calls between(part) for what lies around them.
  template <class Between>
  void cut_out_added(Text text, bool normalized, const Between& between) {
    const TokenMatcher& matcher = state_.matcher(normalized);
    size_t done = 0;
    for (auto match = matcher.find(text.bytes); match;
         match = matcher.find(text.bytes, match->end)) {
      const AddedToken& token = state_.added()[match->index];
      if (token.special && options_.split_special_tokens) continue;
      if (token.single_word && !stands_alone(text.bytes, match->begin, match->end)) continue;
      ByteRange range{match->begin, match->end};
      if (token.lstrip && done < range.begin) {
        range.begin = done + without_trailing_space(text.view({done, range.begin})).size();
      }
      if (token.rstrip) {
        const std::string_view after = text.view({std::max(done, range.end), text.size()});
        range.end = text.size() - without_leading_space(after).size();
      }
      if (done < range.begin) between(text.slice({done, range.begin}));
      append(token.id, next_word_++, text, range);
      done = range.end;
    }
    if (done == text.size()) return;
    between(done == 0 ? std::move(text) : text.slice({done, text.size()}));
  }

  void run_model(Text text) {
    if (takes_words_) state_.pipeline().start_word(text);
    const Words words = state_.pipeline().pre_tokenize(std::move(text));
    pieces_.clear();
    pieces_.reserve(words.text.size() / 2 + 1);
    state_.model().tokenize(words, model_options_, pieces_);
    if (tokens.empty()) tokens.reserve(pieces_.size());
    for (const auto& [id, range, word] : pieces_) {
      append(id, next_word_ + static_cast<int64_t>(word), words.text, range);
    }
    next_word_ += std::ssize(words.ranges);
  }

  void append(int64_t id, int64_t word, const Text& text, ByteRange range) {
    text::Offsets offsets;
    if (options_.offsets) {
      offsets = {text.origins[range.begin].begin, text.origins[range.end - 1].end};
      if (state_.settings.frame.trim != Frame::Trim::none) trim(text.view(range), offsets);
    }
    tokens.push_back({id, word, offsets});
  }

  /// Takes a character off the offsets for each space at an end of the token.
  void trim(std::string_view token, text::Offsets& offsets) const {
    auto [leading, trailing] = count_outer_spaces(token);
    const bool may_be_added =
        takes_words_ || state_.settings.frame.trim == Frame::Trim::all_but_added;
    if (may_be_added && leading == 1 && (offsets.begin == 0 || tokens.empty())) leading = 0;
    auto& [begin, end] = offsets;
    for (; leading > 0 && begin < end; --leading) {
      begin += std::max<int64_t>(static_cast<int64_t>(character_length(input_, begin)), 1);
    }
    for (; trailing > 0 && begin < end; --trailing) {
      --end;
      while (begin < end && !starts_character(input_, end)) --end;
    }
  }

  const TokenizerState& state_;
  const text::EncodeOptions& options_;
  bool takes_words_;
  TokenizeOptions model_options_;
  std::string_view input_;
  std::vector<ModelToken> pieces_;
  int64_t next_word_ = 0;
};

}  // namespace

std::vector<TextToken> split_text(const TokenizerState& state, std::string_view text,
                                  const text::EncodeOptions& options) {
  TextSplitter splitter(state, options, false);
  splitter.split(text);
  return std::move(splitter.tokens);
}

std::vector<TextToken> split_text(const TokenizerState& state,
                                  const std::vector<std::string>& words,
                                  const text::EncodeOptions& options) {
  TextSplitter splitter(state, options, true);
  std::vector<TextToken>& tokens = splitter.tokens;
  for (int64_t word = 0; word < std::ssize(words); ++word) {
    const size_t first = tokens.size();
    splitter.split(words[word]);
    for (size_t at = first; at < tokens.size(); ++at) tokens[at].word = word;
  }
  return std::move(tokens);
}

}  // namespace thaw::detail::tokenizing
