#include "text/tokenizer/word_piece.h"

#include <algorithm>
#include <array>

#include "text/tokenizer/utf8.h"

namespace thaw::detail {

WordPiece::WordPiece(std::vector<std::string> vocabulary, BertNormalizer normalizer)
    : Segmenter(std::move(vocabulary)), normalizer_(normalizer) {
  for (int64_t id = 0; id < size(); ++id) {
    const std::string_view token = tokens()[id];
    if (token.starts_with(continuation)) continuations_[token.substr(continuation.size())] = id;
  }
}

void WordPiece::split(std::string_view text, int64_t unk_id, const text::Sampling* /*sampling*/,
                      std::vector<int64_t>& ids) const {
  const std::string normalized = normalize(text);
  const auto add_word = [&](size_t begin, size_t end, size_t characters) {
    const auto word = std::string_view(normalized).substr(begin, end - begin);
    if (characters > max_word_length || !split_word(word, ids)) ids.push_back(unk_id);
  };
  size_t word_begin = 0;
  size_t word_length = 0;
  for (size_t at = 0; at < normalized.size();) {
    const size_t begin = at;
    const char32_t character = next_character(normalized, at);
    if (character != ' ' && !is_bert_punctuation(character)) {
      ++word_length;
      continue;
    }
    add_word(word_begin, begin, word_length);
    if (character != ' ') add_word(begin, at, 1);
    word_begin = at;
    word_length = 0;
  }
  add_word(word_begin, normalized.size(), word_length);
}

bool WordPiece::split_word(std::string_view word, std::vector<int64_t>& ids) const {
  const size_t before = ids.size();
  while (!word.empty()) {
    std::optional<int64_t> id;
    size_t length = std::min(word.size(), longest_token());
    for (; length > 0; --length) {
      if (length < word.size() && is_continuation_byte(word[length])) continue;
      const std::string_view piece = word.substr(0, length);
      id = ids.size() == before ? find(piece) : find_continuation(piece);
      if (id) break;
    }
    if (!id) {
      ids.resize(before);
      return false;
    }
    ids.push_back(*id);
    word.remove_prefix(length);
  }
  return true;
}

std::optional<int64_t> WordPiece::find_continuation(std::string_view piece) const {
  const auto found = continuations_.find(piece);
  return found == continuations_.end() ? std::nullopt : std::optional(found->second);
}

std::string WordPiece::join(const std::vector<std::string_view>& tokens) const {
  static constexpr std::array<std::string_view, 9> unspaced = {".",  "?",  "!",   ",",  "n't",
                                                               "'m", "'s", "'ve", "'re"};
  std::string text;
  for (size_t i = 0; i < tokens.size(); ++i) {
    std::string_view token = tokens[i];
    const auto starts_token = [&](std::string_view start) { return token.starts_with(start); };
    if (i > 0 && starts_token(continuation)) {
      token.remove_prefix(continuation.size());
    } else if (i > 0 && std::ranges::none_of(unspaced, starts_token)) {
      text += ' ';
    }
    text += token;
  }
  return text;
}

SegmenterFiles WordPiece::files(const std::string& unk_token) const {
  Json vocabulary = Json::object();
  std::string lines;
  for (int64_t id = 0; id < size(); ++id) {
    vocabulary[tokens()[id]] = id;
    // No word holds a line break, so such a token only needs to keep its place.
    lines.append(replace_all(tokens()[id], "\n", "\\n")) += '\n';
  }
  const Json strip_accents = normalizer_.strip_accents ? Json(*normalizer_.strip_accents) : Json();
  return {
      .config = {{"tokenizer_class", "BertTokenizer"},
                 {"do_lower_case", normalizer_.lowercase},
                 {"strip_accents", strip_accents},
                 {"tokenize_chinese_chars", normalizer_.split_chinese}},
      .description = {{"normalizer",
                       {{"type", "BertNormalizer"},
                        {"clean_text", true},
                        {"handle_chinese_chars", normalizer_.split_chinese},
                        {"strip_accents", strip_accents},
                        {"lowercase", normalizer_.lowercase}}},
                      {"pre_tokenizer", {{"type", "BertPreTokenizer"}}},
                      {"decoder",
                       {{"type", "WordPiece"}, {"prefix", continuation}, {"cleanup", true}}},
                      {"model",
                       {{"type", "WordPiece"},
                        {"unk_token", unk_token},
                        {"continuing_subword_prefix", continuation},
                        {"max_input_chars_per_word", max_word_length},
                        {"vocab", std::move(vocabulary)}}}},
      .native_name = std::string(file_name),
      .native_bytes = std::move(lines),
  };
}

}  // namespace thaw::detail
