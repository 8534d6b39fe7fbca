// The fields of CSV and TSV text, a record at a time.
// Not by Arrow or DuckDB: they count rows, not lines, and Arrow joins rows at a stray quote.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "table/formats.h"

namespace finetune {

using Record = std::vector<std::string>;

/// The separator of a file with one column. Decoded text never holds it.
inline constexpr char no_separator = '\r';

/// More text may yet close it.
struct OpenQuote : BadLine {
  explicit OpenQuote(size_t line) : BadLine(line, "a quote is never closed") {}
};

/// A position in the text, and the dialect in which records are taken from there.
class Cursor {
 public:
  /// Wrong quoting is a BadLine.
  Record take_record();
  void skip_line();

  std::string_view rest;
  size_t line = 1;
  char separator = ',';
  bool honours_quotes = true;
  /// Whether a field in quotes loses the white space at its ends too.
  bool trims_quoted = true;

 private:
  bool consume(char c);
  bool at_field_end() const { return rest.empty() || rest[0] == separator || rest[0] == '\n'; }
  void skip_spaces();
  std::string take_field();
  std::string take_quoted_field();
};

/// The number of fields up to the last one that has content.
size_t filled_width(const Record& fields);

/// Blank, or the fence around a table that was pasted from a page.
bool is_filler(const Record& fields);

}  // namespace finetune
