#include "text/tokenizer/models/word_piece.h"

#include <algorithm>

#include "text/tokenizer/utf8.h"

namespace thaw::detail::tokenizing {

std::shared_ptr<const WordPiece> WordPiece::read(const JsonValue& model) {
  const Settings usual;
  return std::make_shared<WordPiece>(
      read_token_ids(model["vocab"]),
      Settings{model["unk_token"].text().value_or(usual.unk_token),
               model["continuing_subword_prefix"].text().value_or(usual.prefix),
               model["max_input_chars_per_word"].count().value_or(usual.max_word_length)});
}

std::vector<std::string> WordPiece::read_list(const std::filesystem::path& path) {
  std::vector<std::string> tokens = read_tokenizer_lines(path);
  while (!tokens.empty() && tokens.back().empty()) tokens.pop_back();
  return tokens;
}

WordPiece::WordPiece(std::vector<std::string> vocabulary, Settings settings)
    : TokenModel(std::move(vocabulary), settings.unk_token), settings_(std::move(settings)) {
  const std::string& prefix = settings_.prefix;
  for (int64_t id = 0; id < size(); ++id) {
    const std::string_view token = tokens()[id];
    if (token.starts_with(prefix)) continuations_[token.substr(prefix.size())] = id;
  }
}

void WordPiece::tokenize(const Words& words, const TokenizeOptions& options,
                         std::vector<ModelToken>& tokens) const {
  for (size_t word = 0; word < words.ranges.size(); ++word) {
    const ByteRange range = words.ranges[word];
    if (count_characters(words.text.view(range)) > settings_.max_word_length ||
        !split_word(words, word, tokens)) {
      tokens.push_back({options.unknown(), range, word});
    }
  }
}

bool WordPiece::split_word(const Words& words, size_t word, std::vector<ModelToken>& tokens) const {
  const size_t before = tokens.size();
  for (ByteRange rest = words.ranges[word]; rest.size() > 0;) {
    std::optional<int64_t> id;
    ByteRange piece{rest.begin, rest.begin + std::min(rest.size(), longest_token())};
    for (; piece.size() > 0; --piece.end) {
      if (!starts_character(words.text.bytes, piece.end)) continue;
      const std::string_view text = words.text.view(piece);
      id = tokens.size() == before ? find(text) : find_continuation(text);
      if (id) break;
    }
    if (!id) {
      tokens.resize(before);
      return false;
    }
    tokens.push_back({*id, piece, word});
    rest.begin = piece.end;
  }
  return true;
}

std::optional<int64_t> WordPiece::find_continuation(std::string_view piece) const {
  const auto found = continuations_.find(piece);
  return found == continuations_.end() ? std::nullopt : std::optional(found->second);
}

Json WordPiece::describe(const std::string& unk_token) const {
  return {{"type", type()},
          {"unk_token", unk_token},
          {"continuing_subword_prefix", settings_.prefix},
          {"max_input_chars_per_word", settings_.max_word_length},
          {"vocab", describe_ids()}};
}

std::vector<NamedBytes> WordPiece::files() const {
  std::string lines;
  // No word holds a line break, so such a token only needs to keep its place.
  for (const std::string& token : tokens()) lines.append(replace_all(token, "\n", "\\n")) += '\n';
  return {{std::string(file_name), std::move(lines)}};
}

}  // namespace thaw::detail::tokenizing
