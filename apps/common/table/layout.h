// Where the rows of a CSV or TSV file begin, and what their fields are.
// Not by DuckDB's sniffer, which takes a row with one field too many as the header, in silence.
#pragma once

#include "table/columns.h"
#include "table/records.h"

namespace finetune {

struct Layout {
  Record names;            ///< The header, or else the columns' numbers.
  size_t header_line = 0;  ///< 0 if there is none.
  Cursor body;
  Columns columns = {};

  size_t width() const { return filled_width(names); }
  /// Spreadsheets quote these files as they do a CSV, and most scripts do not quote them at all.
  bool may_lack_quoting() const { return body.separator == '\t' || body.separator == no_separator; }
};

/// A BadLine if the columns cannot be told.
Layout find_layout(std::string_view text, const TableOptions& options);

/// For a file that needs no labels: nothing if it is plain text. A table whose text cannot be told
/// is a BadLine.
std::optional<Layout> find_layout_of_texts(std::string_view text, const TableOptions& options);

/// Writes the names of the columns into `table`.
void name_columns(const Layout& layout, Table& table);

}  // namespace finetune
