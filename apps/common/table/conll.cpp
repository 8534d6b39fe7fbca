#include "table/conll.h"

#include <algorithm>
#include <span>
#include <utility>

#include "table/columns.h"
#include "table/formats.h"
#include "table/records.h"
#include "table/unicode.h"

namespace finetune {

namespace {

/// Only ASCII's white space: a no-break space may be a word.
std::string_view strip(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t") + 1);
}

/// At tabs if there are any, since a word may then hold a space.
std::vector<std::string_view> split_fields(std::string_view line) {
  line = strip(line);
  const char separator = line.find('\t') == std::string_view::npos ? ' ' : '\t';
  std::vector<std::string_view> fields;
  for (size_t begin = 0, end = 0; begin < line.size(); begin = end + 1) {
    end = std::min(line.find(separator, begin), line.size());
    const auto field = strip(line.substr(begin, end - begin));
    if (!field.empty()) fields.push_back(field);
  }
  // Files that were joined have a byte-order mark in the middle.
  if (fields.size() > 1 && fields[0].size() > 3 && fields[0].starts_with("\uFEFF")) {
    fields[0].remove_prefix(3);
  }
  return fields;
}

bool is_plain_tag(std::string_view tag) { return tag == "O" || is_entity_tag(tag); }

bool is_boundary(std::string_view line) {
  line = trim(line);
  const bool is_one_field = line.find_first_of(" \t") == std::string_view::npos;
  return line.starts_with("-DOCSTART-") || (is_one_field && is_filler({std::string(line)}));
}

/// Such as "# sent_id = 1". But "#" and "#hashtag" are words, and have a tag beside them.
bool is_comment(std::string_view line, size_t width) {
  if (!line.starts_with("# ") && line != "#") return false;
  const auto fields = split_fields(line);
  if (fields.size() > 1 && is_plain_tag(fields.back())) return false;
  return width == 0 ? fields.size() != 2 : fields.size() != width || line.find('=') < line.size();
}

/// A spreadsheet puts quotes around a word that has one.
std::string without_quoting(std::string_view word) {
  if (word.size() < 4 || word.front() != '"' || word.find("\"\"") == std::string_view::npos) {
    return std::string(word);
  }
  try {
    const std::string bare = Cursor{word, 1, no_separator}.take_record().front();
    return bare.empty() ? std::string(word) : bare;
  } catch (const BadLine&) {
    return std::string(word);
  }
}

bool counts_words(const Example& sentence) {
  for (size_t number = 1; const std::string& word : sentence.words) {
    const bool is_range = word.starts_with(std::to_string(number) + "-");
    if (!is_range && word != std::to_string(number++)) return false;
  }
  return true;
}

/// What no single line shows.
void check_sentences(const std::vector<Example>& sentences, const TableOptions& options) {
  constexpr size_t enough_to_tell = 20, longest_alone = 1000;
  const Example& first = sentences.front();
  if (options.text.empty() && first.words.size() > 1 &&
      std::ranges::all_of(sentences, counts_words)) {
    throw BadLine(first.line, "the first column counts the words, as in CoNLL-U; give the numbers ",
                  "of the columns, as in --text-column 2 --label-column 4");
  }
  const auto is_one_word = [](const Example& each) { return each.words.size() == 1; };
  if (sentences.size() >= enough_to_tell && std::ranges::all_of(sentences, is_one_word)) {
    throw BadLine(first.line + 1, "a blank line follows every word; keep only those that end a ",
                  "sentence");
  }
  if (sentences.size() > 1) return;
  const auto has_space = [](const std::string& word) { return word.find(' ') < word.size(); };
  if (2 * std::ranges::count_if(first.words, has_space) > std::ssize(first.words)) {
    throw BadLine(first.line, "these lines hold whole texts, and not a word each");
  }
  if (first.words.size() > longest_alone) {
    throw BadLine(first.line, "all ", first.words.size(), " words are one sentence; put a blank ",
                  "line after each");
  }
}

}  // namespace

bool is_entity_tag(std::string_view tag) {
  return tag.size() > 2 && tag[1] == '-' && std::string_view("BIESLU").find(tag[0]) < 6;
}

bool has_tagged_words(std::string_view text, const std::function<bool(std::string_view)>& is_tag) {
  constexpr size_t sample = 500;
  size_t lines = 0, tagged = 0, width = 0;
  while (lines < sample && !text.empty()) {
    const auto line = take_line(text);
    if (line.starts_with("-DOCSTART-")) return true;
    if (is_boundary(line) || is_comment(line, 0)) continue;
    ++lines;
    const auto fields = split_fields(line);
    if (fields.size() < 2 || fields[0].find(' ') < fields[0].size() || !is_tag(fields.back()))
      continue;
    if (width == 0) width = fields.size();
    tagged += fields.size() == width ? 1 : 0;
  }
  return tagged > 0 && 10 * tagged >= 9 * lines;
}

bool is_conll(std::string_view text) {
  bool has_entity = false;
  const auto is_tag = [&](std::string_view tag) {
    has_entity = has_entity || is_entity_tag(tag);
    return is_plain_tag(tag);
  };
  return text.starts_with("-DOCSTART-") || (has_tagged_words(text, is_tag) && has_entity);
}

bool ConllLines::choose_columns(const Fields& fields, size_t line) {
  constexpr std::string_view usual_words[] = {"word", "words", "token", "tokens", "text", "form"};
  constexpr std::string_view usual_tags[] = {"tag", "tags",   "label",   "labels",
                                             "ner", "nertag", "nertags", "entity"};
  const auto place_of = [&](const std::string& wanted, std::span<const std::string_view> usual) {
    const auto has_name = [&](std::string_view field) {
      return wanted.empty() ? std::ranges::count(usual, fold_name(field)) > 0
                            : is_same_name(field, wanted);
    };
    return static_cast<size_t>(std::ranges::find_if(fields, has_name) - fields.begin());
  };
  width_ = fields.size();
  first_line_ = line;
  if (width_ < 2 && options_.needs_labels()) {
    throw BadLine(line, "this line is not a word and its tag, with a tab or a space between them");
  }
  word_ = place_of(options_.text, usual_words);
  tag_ = place_of(options_.label, usual_tags);
  const bool is_numbered = options_.text.find_first_of("0123456789") == 0;
  if (!options_.no_header && !is_numbered && word_ < width_ && tag_ < width_) {
    header_.assign(fields.begin(), fields.end());
    return false;
  }
  word_ = column_number("--text-column", options_.text, width_, line).value_or(0);
  tag_ = column_number("--label-column", options_.label, width_, line).value_or(width_ - 1);
  if (word_ == tag_ && options_.needs_labels()) {
    throw BadLine(line, "one column cannot be both the word and the tag");
  }
  return true;
}

void ConllLines::add_word(const Fields& fields, size_t line) {
  if (fields.size() != width_) {
    throw BadLine(line, "this line has ", fields.size(), fields.size() == 1 ? " field" : " fields",
                  " and line ", first_line_, " has ", width_,
                  "; each line is one word with its tag, and a blank one ends a sentence");
  }
  // CoNLL-U also lists contractions, as 1-2, and words that are only implied, as 1.1.
  constexpr size_t conll_u_width = 10;
  if (width_ == conll_u_width && word_ > 0 && fields[0].find_first_of("-.") < fields[0].size()) {
    return;
  }
  if (sentence_.words.empty()) sentence_.line = line;
  sentence_.words.push_back(without_quoting(fields[word_]));
  if (!options_.needs_labels()) return;
  sentence_.labels.push_back(compose_accents(trim(fields[tag_])));
  if (sentence_.labels.back().empty()) throw BadLine(line, "the tag is empty");
}

std::optional<Example> ConllLines::read(std::string_view source, size_t line) {
  check_row_size(sentence_bytes_ += source.size(), sentence_.words.empty() ? line : sentence_.line);
  if (is_boundary(source)) {
    sentence_bytes_ = 0;
    if (sentence_.words.empty()) return std::nullopt;
    return std::exchange(sentence_, {});
  }
  if (sentence_.words.empty() && is_comment(source, width_)) return std::nullopt;
  const Fields fields = split_fields(source);
  if (width_ == 0 ? choose_columns(fields, line) : !std::ranges::equal(fields, header_)) {
    add_word(fields, line);
  }
  return std::nullopt;
}

void ConllLines::name_columns(Table& table) const {
  const auto name = [&](size_t column) {
    return header_.empty() ? std::to_string(column + 1) : header_[column];
  };
  table.text_column = name(word_);
  if (options_.needs_labels()) table.label_column = name(tag_);
  for (size_t column = 0; column < width_; ++column) {
    if (column != word_ && column != tag_) table.other_columns.push_back(name(column));
  }
}

Table parse_conll(std::string_view text, const TableOptions& options) {
  Table table{.format = Format::conll};
  ConllLines reader(options);
  const auto read = [&](std::string_view source, size_t line) {
    if (auto sentence = reader.read(source, line)) table.examples.push_back(std::move(*sentence));
  };
  for (size_t line = 1; !text.empty(); ++line) read(take_line(text), line);
  read("", 0);
  if (table.examples.empty()) throw BadLine(0, "the file has no words");
  check_sentences(table.examples, options);
  reader.name_columns(table);
  const Example& first = table.examples.front();
  if (table.examples.size() == 1 && has_text_column({table.text_column}, {}) &&
      std::ranges::none_of(first.labels, is_plain_tag)) {
    throw BadLine(first.line, "these are rows of a table, and no blank line ends a sentence");
  }
  return table;
}

}  // namespace finetune
