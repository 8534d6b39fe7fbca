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
};

/// A BadLine if the text and the label cannot be told.
Layout find_layout(std::string_view text, const TableOptions& options);

}  // namespace finetune
