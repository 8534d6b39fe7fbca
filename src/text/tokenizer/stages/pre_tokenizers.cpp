// The stages that split text into words.
#include "text/tokenizer/stages/byte_level.h"
#include "text/tokenizer/stages/pattern.h"
#include "text/tokenizer/stages/stages.h"
#include "text/tokenizer/stages/unicode.h"
#include "text/tokenizer/utf8.h"

namespace thaw::detail::tokenizing {
namespace {

/// What becomes of the text at which a word is split.
enum class Delimiter { removed, isolated, merged_with_previous, merged_with_next, contiguous };

Delimiter read_behavior(const JsonValue& value) {
  using enum Delimiter;
  static const std::map<std::string, Delimiter> names = {
      {"Removed", removed},
      {"Isolated", isolated},
      {"MergedWithPrevious", merged_with_previous},
      {"MergedWithNext", merged_with_next},
      {"Contiguous", contiguous}};
  const auto name = names.find(value.text().value_or("Isolated"));
  if (name == names.end()) value.refuse_unsupported(*value.text());
  return name->second;
}

/// Whether a part of a word stays with the part before it.
bool joins_previous(Delimiter behavior, bool after_delimiter, bool is_delimiter) {
  switch (behavior) {
    case Delimiter::merged_with_previous:
      return is_delimiter && !after_delimiter;
    case Delimiter::merged_with_next:
      return !is_delimiter && after_delimiter;
    case Delimiter::contiguous:
      return is_delimiter == after_delimiter;
    default:
      return false;
  }
}

/// Splits each word at what find(word, matches) lists or, `inverted`, at what lies between that.
template <class Find>
void split_words(Words& words, const Find& find, Delimiter behavior, bool inverted = false) {
  std::vector<ByteRange> result;
  std::vector<ByteRange> matches;
  result.reserve(words.text.size() / 4 + 1);
  matches.reserve(words.text.size() / 4 / std::max<size_t>(words.ranges.size(), 1) + 1);
  for (const ByteRange word : words.ranges) {
    const size_t first = result.size();
    size_t done = word.begin;
    bool after_delimiter = false;
    const auto add_part = [&](size_t end, bool is_delimiter) {
      if (result.size() > first && joins_previous(behavior, after_delimiter, is_delimiter)) {
        result.back().end = end;
      } else if (!is_delimiter || behavior != Delimiter::removed) {
        result.push_back({done, end});
      }
      done = end;
      after_delimiter = is_delimiter;
    };
    find(words.text.view(word), matches);
    for (const ByteRange match : matches) {
      if (done < word.begin + match.begin) add_part(word.begin + match.begin, inverted);
      add_part(word.begin + match.end, !inverted);
    }
    if (done < word.end) add_part(word.end, inverted);
  }
  std::erase_if(result, [](ByteRange range) { return range.size() == 0; });
  words.ranges = std::move(result);
}

PreTokenizer split_at(Pattern pattern, Delimiter behavior, bool inverted = false) {
  return [pattern = std::move(pattern), behavior, inverted](Words& words) {
    const auto find = [&](std::string_view word, auto& found) { pattern.find_all(word, found); };
    split_words(words, find, behavior, inverted);
  };
}

template <bool (*IsDelimiter)(char32_t)>
PreTokenizer split_at_each(Delimiter behavior) {
  return [behavior](Words& words) {
    const auto find = [](std::string_view word, std::vector<ByteRange>& matches) {
      matches.clear();
      for (size_t at = 0; at < word.size();) {
        const size_t begin = at;
        if (IsDelimiter(next_character(word, at))) matches.push_back({begin, at});
      }
    };
    split_words(words, find, behavior);
  };
}

/// Replaces each word by what rewrite(text, word, result) appends to the result.
template <class Rewrite>
void rewrite_words(Words& words, const Rewrite& rewrite) {
  Text result;
  result.bytes.reserve(2 * words.text.size());
  for (ByteRange& word : words.ranges) {
    const size_t begin = result.size();
    rewrite(words.text, word, result);
    word = {begin, result.size()};
  }
  words.text = std::move(result);
}

PreTokenizer read_bert_split(const JsonValue& /*stage*/) {
  return [at_spaces = split_at_each<is_white_space>(Delimiter::removed),
          at_punctuation = split_at_each<is_punctuation>(Delimiter::isolated)](Words& words) {
    at_spaces(words);
    at_punctuation(words);
  };
}

PreTokenizer read_byte_level_split(const JsonValue& stage) {
  constexpr std::string_view gpt2_words =
      R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
  PreTokenizer split;
  if (stage["use_regex"].flag().value_or(true)) {
    split = split_at(Pattern::regex(gpt2_words, stage.place()), Delimiter::isolated);
  }
  return [split, adds_space = stage["add_prefix_space"].flag().value_or(true)](Words& words) {
    if (adds_space) {
      rewrite_words(words, [](const Text& text, ByteRange word, Text& result) {
        if (text.bytes[word.begin] != ' ') result.put(" ", text, word.begin);
        result.copy(text, word);
      });
    }
    if (split) split(words);
    rewrite_words(words, spell_bytes);
  };
}

PreTokenizer read_metaspace_split(const JsonValue& stage) {
  const MetaspaceSettings settings(stage);
  PreTokenizer split;
  if (stage["split"].flag().value_or(true)) {
    split = split_at(Pattern::literal(settings.mark), Delimiter::merged_with_next);
  }
  return [settings, split](Words& words) {
    rewrite_words(words, [&](const Text& text, ByteRange word, Text& result) {
      using enum MetaspaceSettings::Prepend;
      const std::string_view bytes = text.view(word);
      const bool is_first = text.origins.empty() || text.origins[word.begin].begin == 0;
      if ((settings.prepend == always || (settings.prepend == first && is_first)) &&
          !bytes.starts_with(' ') && !bytes.starts_with(settings.mark)) {
        result.put(settings.mark, text, word.begin);
      }
      size_t done = 0;
      for (size_t at = bytes.find(' '); at != bytes.npos; at = bytes.find(' ', done)) {
        result.copy(text, {word.begin + done, word.begin + at});
        result.put(settings.mark, text, word.begin + at);
        done = at + 1;
      }
      result.copy(text, {word.begin + done, word.end});
    });
    if (split) split(words);
  };
}

PreTokenizer read_digit_split(const JsonValue& stage) {
  const bool each = stage["individual_digits"].flag().value_or(false);
  return split_at_each<is_numeral>(each ? Delimiter::isolated : Delimiter::contiguous);
}

PreTokenizer read_fixed_length_split(const JsonValue& stage) {
  constexpr int64_t longest = 100'000;  // Oniguruma's limit.
  const int64_t length = stage["length"].count().value_or(5);
  if (length < 1 || length > longest) stage["length"].refuse(concat("from 1 to ", longest));
  return split_at(Pattern::regex(concat("(?m:.{1,", std::to_string(length), "})"), stage.place()),
                  Delimiter::isolated);
}

PreTokenizer read_word_split(const JsonValue& stage) {
  // \w+|[^\w\s]+, with the \w of Rust.
  const std::string word = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control})";
  return split_at(Pattern::regex(concat("[", word, "]+|[^", word, R"(\s]+)"), stage.place()),
                  Delimiter::removed, true);
}

}  // namespace

PreTokenizer read_pre_tokenizer(const JsonValue& stage) {
  using Settings = const JsonValue&;
  static const std::map<std::string, PreTokenizer (*)(Settings)> table = {
      {"BertPreTokenizer", read_bert_split},
      {"ByteLevel", read_byte_level_split},
      {"CharDelimiterSplit",
       [](Settings s) {
         return split_at(Pattern::literal(s["delimiter"].character()), Delimiter::removed);
       }},
      {"Digits", read_digit_split},
      {"FixedLength", read_fixed_length_split},
      {"Metaspace", read_metaspace_split},
      {"Punctuation",
       [](Settings s) { return split_at_each<is_punctuation>(read_behavior(s["behavior"])); }},
      {"Split",
       [](Settings s) {
         return split_at(Pattern::read(s["pattern"]), read_behavior(s["behavior"]),
                         s["invert"].flag().value_or(false));
       }},
      {"Whitespace", read_word_split},
      {"WhitespaceSplit",
       [](Settings) { return split_at_each<is_white_space>(Delimiter::removed); }}};
  return make_stage(stage, table);
}

}  // namespace thaw::detail::tokenizing
