#include "text/tokenizer/models/bpe.h"

#include "text/tokenizer/utf8.h"

namespace thaw::detail::tokenizing {
namespace {

using TokenPair = std::pair<std::string_view, std::string_view>;

/// From "left right".
std::optional<TokenPair> split_merge(std::string_view line) {
  const size_t gap = line.find(' ');
  if (gap == 0 || gap == line.npos || line.rfind(' ') != gap) return std::nullopt;
  return TokenPair(line.substr(0, gap), line.substr(gap + 1));
}

/// Old files have "left right", and new ones ["left", "right"].
std::optional<TokenPair> listed_merge(const Json& entry) {
  if (entry.is_string()) return split_merge(entry.get_ref<const std::string&>());
  if (!entry.is_array() || entry.size() != 2 || !entry[0].is_string() || !entry[1].is_string()) {
    return std::nullopt;
  }
  return TokenPair(entry[0].get_ref<const std::string&>(), entry[1].get_ref<const std::string&>());
}

}  // namespace

BytePairs::BytePairs(std::vector<std::string> vocabulary, Settings settings)
    : TokenModel(std::move(vocabulary), settings.unk_token), settings_(std::move(settings)) {
  for (char32_t character = 0; character < character_ids_.size(); ++character) {
    std::string token;
    append_character(token, character);
    character_ids_[character] = static_cast<int32_t>(find(token).value_or(-1));
  }
}

template <class Place>
void BytePairs::add_merge(std::string_view left, std::string_view right, const Place& place) {
  const auto id_of = [&](std::string_view token) {
    const auto id = find(token);
    if (!id) {
      fail(load_tokenizer_caller, place(), " needs the token ", quote(token), ", which the ",
           "vocabulary lacks. The merges and the vocabulary do not belong together.");
    }
    return static_cast<uint32_t>(*id);
  };
  const std::string_view rest = right.substr(std::min(settings_.prefix.size(), right.size()));
  merges_.add({id_of(left), id_of(right), id_of(std::string(left).append(rest))});
}

std::shared_ptr<const BytePairs> BytePairs::read(const JsonValue& model) {
  if (const JsonValue dropout = model["dropout"]; dropout && dropout.json() != 0) {
    dropout.refuse("null, since thaw does not drop merges at random");
  }
  const auto mark = [](const JsonValue& value) { return value ? value.short_text() : ""; };
  const auto result = std::make_shared<BytePairs>(
      read_token_ids(model["vocab"]),
      Settings{.unk_token = model["unk_token"].text().value_or(""),
               .prefix = mark(model["continuing_subword_prefix"]),
               .suffix = mark(model["end_of_word_suffix"]),
               .fuse_unk = model["fuse_unk"].flag().value_or(false),
               .byte_fallback = model["byte_fallback"].flag().value_or(false),
               .ignore_merges = model["ignore_merges"].flag().value_or(false)});
  const JsonValue merges = model["merges"];
  if (!merges || !merges.json().is_array()) merges.refuse("a list of pairs");
  for (size_t index = 0; index < merges.json().size(); ++index) {
    const auto place = [&] { return concat("entry ", index, " of ", merges.place()); };
    const auto pair = listed_merge(merges.json()[index]);
    if (!pair) fail(load_tokenizer_caller, place(), " is not two tokens.");
    result->add_merge(pair->first, pair->second, place);
  }
  return result;
}

std::shared_ptr<const BytePairs> BytePairs::read(std::vector<std::string> vocabulary,
                                                 const std::filesystem::path& merges,
                                                 Settings settings) {
  const auto result = std::make_shared<BytePairs>(std::move(vocabulary), std::move(settings));
  const std::vector<std::string> lines = read_tokenizer_lines(merges);
  for (size_t index = 0; index < lines.size(); ++index) {
    // Other lines that start with # are merges.
    if (lines[index].empty() || lines[index].starts_with("#version")) continue;
    const auto place = [&] { return concat("line ", index + 1, " of ", merges); };
    const auto pair = split_merge(lines[index]);
    if (!pair) {
      fail(load_tokenizer_caller, place(), " must be two tokens with one space between them, but ",
           "is ", quote(lines[index]), ".");
    }
    result->add_merge(pair->first, pair->second, place);
  }
  return result;
}

void BytePairs::spell_word(const Words& words, size_t word, const TokenizeOptions& options,
                           std::vector<ModelToken>& tokens) const {
  const ByteRange range = words.ranges[word];
  bool follows_unknown = false;
  std::string marked;
  for (size_t at = range.begin; at < range.end;) {
    const size_t begin = at;
    const char32_t character = next_character(words.text.bytes, at);
    ModelToken token{-1, {begin, at}, word};
    std::string_view text = words.text.view(token.range);
    const bool has_prefix = begin > range.begin && !settings_.prefix.empty();
    const bool has_suffix = at == range.end && !settings_.suffix.empty();
    if (has_prefix || has_suffix) {
      marked.assign(has_prefix ? settings_.prefix : "").append(text);
      text = marked.append(has_suffix ? settings_.suffix : "");
    }
    const bool is_common = !has_prefix && !has_suffix && character < character_ids_.size();
    token.id = is_common ? character_ids_[character] : find(text).value_or(-1);

    if (token.id >= 0) tokens.push_back(token);
    const bool is_known =
        token.id >= 0 || (settings_.byte_fallback && spell_by_bytes(text, token, tokens));
    if (!is_known && !unk_token().empty()) {
      if (!follows_unknown || !settings_.fuse_unk) {
        tokens.push_back({options.unknown(), token.range, word});
      }
      tokens.back().range.end = at;
    }
    follows_unknown = !is_known;
  }
}

void BytePairs::tokenize(const Words& words, const TokenizeOptions& options,
                         std::vector<ModelToken>& tokens) const {
  Merger merger(merges_);
  for (size_t word = 0; word < words.ranges.size(); ++word) {
    const ByteRange range = words.ranges[word];
    if (const auto id = settings_.ignore_merges ? find(words.text.view(range)) : std::nullopt) {
      tokens.push_back({*id, range, word});
      continue;
    }
    const size_t first = tokens.size();
    spell_word(words, word, options, tokens);
    tokens.resize(first + merger.merge(std::span(tokens).subspan(first)));
  }
}

Json BytePairs::describe(const std::string& unk_token) const {
  Json merges = Json::array();
  for (const Merges::Merge& merge : merges_.list()) {
    merges.push_back(Json::array({tokens()[merge.left], tokens()[merge.right]}));
  }
  return {{"type", type()},
          {"dropout", nullptr},
          {"unk_token", settings_.unk_token.empty() ? Json() : Json(unk_token)},
          {"continuing_subword_prefix", settings_.prefix},
          {"end_of_word_suffix", settings_.suffix},
          {"fuse_unk", settings_.fuse_unk},
          {"byte_fallback", settings_.byte_fallback},
          {"ignore_merges", settings_.ignore_merges},
          {"vocab", describe_ids()},
          {"merges", std::move(merges)}};
}

std::vector<NamedBytes> BytePairs::files() const {
  std::string lines = "#version: 0.2\n";
  for (const Merges::Merge& merge : merges_.list()) {
    lines.append(tokens()[merge.left]).append(" ").append(tokens()[merge.right]) += '\n';
  }
  return {{std::string(vocabulary_name), describe_ids().dump() + "\n"},
          {std::string(merges_name), std::move(lines)}};
}

}  // namespace thaw::detail::tokenizing
