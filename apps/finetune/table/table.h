// Reads labelled texts from CSV, TSV and JSON Lines files, as people save them.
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

namespace finetune {

struct Example {
  std::string text;   ///< UTF-8, without the white space around it.
  std::string label;  ///< The same, with accents composed (NFC).
  size_t line = 0;    ///< Where the example starts in its file, counted from 1.
};

struct TableOptions {
  /// The column or JSON key to read, or without a header its number. Empty: the usual one.
  std::string text;
  std::string label;
  bool no_header = false;
  /// Empty: one of Unicode's.
  std::string encoding;
};

struct Table {
  std::string file;  ///< For messages.
  std::vector<Example> examples;
  std::string text_column;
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

/// Returns at least one example, or throws a DataError. `file` names the bytes in its message.
Table parse_table(std::string bytes, std::string_view file, const TableOptions& options = {});

/// Reads a file or a pipe of at most 1 GiB and ten million lines.
Table read_table(const std::filesystem::path& file, const TableOptions& options = {});

/// One line: how many rows it has, and which columns are used and left.
std::string describe(const Table& table);

}  // namespace finetune
