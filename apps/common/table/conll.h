// CoNLL: a word first and its tag last on each line, and a blank line between sentences.
#pragma once

#include <functional>
#include <optional>

#include "table/table.h"

namespace finetune {

/// Such as "B-person": the tag of a word of an entity, in one of the usual schemes.
bool is_entity_tag(std::string_view tag);

/// Whether nearly all of the first lines are a word and a tag that `is_tag` knows.
bool has_tagged_words(std::string_view text, const std::function<bool(std::string_view)>& is_tag);

/// Whether the tags of entities show that, and sentences are set apart.
bool is_conll(std::string_view text);

class ConllLines {
 public:
  explicit ConllLines(TableOptions options) : options_(std::move(options)) {}

  /// The sentence that this line ends, if any. After the last line, read a blank one.
  std::optional<Example> read(std::string_view source, size_t line);

  /// Writes the numbers of the columns into `table`.
  void name_columns(Table& table) const;

 private:
  using Fields = std::vector<std::string_view>;

  /// False if they are the names of a header.
  bool choose_columns(const Fields& fields, size_t line);
  void add_word(const Fields& fields, size_t line);

  TableOptions options_;
  /// Those of the first word's line.
  size_t width_ = 0, first_line_ = 0;
  size_t word_ = 0, tag_ = 0;
  std::vector<std::string> header_;
  Example sentence_;
  size_t sentence_bytes_ = 0;
};

}  // namespace finetune
