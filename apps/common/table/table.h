// Reads the examples of a task from CSV, TSV, JSON Lines, CoNLL and text files, as people save
// them.
//
// The format and the separator are told from the content, never from the file's name. Every row
// becomes an example, or the file is refused. Nothing in this folder needs libtorch.
#pragma once

#include <cstddef>
#include <filesystem>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "table/task_kind.h"

namespace finetune {

/// The fields that its task does not use are empty.
struct Example {
  /// UTF-8, without the white space around it. A file of plain text is one example, untrimmed.
  std::string text;
  std::string label;               ///< Of classify: trimmed too, with accents composed (NFC).
  size_t line = 0;                 ///< Where the example starts in its file, counted from 1.
  std::string pair;                ///< The second text, if Table::pair_column names one.
  double score = 0;                ///< Of regress: finite as a float.
  std::vector<std::string> words;  ///< Of tokens, in place of `text`: at least one.
  /// Of multi-label: each once, and possibly none. Of tokens: the tag of each word.
  std::vector<std::string> labels;
};

struct TableOptions {
  /// The column or JSON key to read, or without a header its number. Empty: the usual one.
  std::string text;
  std::string label;
  bool no_header = false;
  /// Empty: one of Unicode's.
  std::string encoding;
  /// The column of a second text. Empty: there is none.
  std::string pair;
  TaskKind task = TaskKind::classify;
  /// What the labels 0, 1, 2 and so on stand for. Empty: labels are their own names.
  std::vector<std::string> label_names;
  /// The file is plain text, even if it looks like a table.
  bool plain_text = false;
  /// For predictions: labels are passed over, and a text may be empty and keeps its white space.
  bool only_texts = false;

  bool needs_labels() const { return !only_texts && task != TaskKind::causal_lm; }
};

enum class Format { delimited, json_lines, conll, plain_text };

struct Table {
  std::string file;  ///< For messages.
  TaskKind task = TaskKind::classify;
  Format format = Format::delimited;
  std::vector<Example> examples;
  /// Each is empty if the file or the task has no such column.
  std::string text_column;
  std::string pair_column;
  std::string label_column;
  std::vector<std::string> other_columns;
  size_t title_lines = 0;  ///< Above the header, and not blank.
  bool ends_in_line_break = true;
};

/// Reads as "FILE:LINE: cause", or as "FILE: cause" where `line` is 0.
class DataError : public std::runtime_error {
 public:
  DataError(std::string_view file, size_t line, std::string_view cause);
};

/// Returns at least one example, or throws a DataError, which names the likely task if the data
/// is of another. `file` names the bytes in its message.
Table parse_table(std::string bytes, std::string_view file, const TableOptions& options = {});

/// Reads a file or a pipe of at most 1 GiB and ten million lines.
Table read_table(const std::filesystem::path& file, const TableOptions& options = {});

/// One line: how many rows it has, and which columns are used and left.
std::string describe(const Table& table);
/// The part of that about the columns.
std::string describe_columns(const Table& table);

}  // namespace finetune
