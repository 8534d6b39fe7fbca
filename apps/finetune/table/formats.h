// The readers behind parse_table. Each takes text that decode_text has made.
#pragma once

#include "core/messages.h"
#include "table/table.h"

namespace finetune {

/// What a reader throws. parse_table adds the name of the file.
struct BadLine : std::runtime_error {
  template <class... Parts>
  BadLine(size_t line, const Parts&... parts)
      : std::runtime_error(thaw::detail::concat(parts...)), line(line) {}
  size_t line;
};

Table parse_delimited(std::string_view text, const TableOptions& options);
/// Whether the first line with content starts a JSON object, or an array of them.
bool is_json(std::string_view text);
Table parse_json_lines(std::string_view text, const TableOptions& options);

/// A BadLine if a text or a line of this size would not fit in memory once it is parsed.
void check_row_size(size_t bytes, size_t line);

/// Tidies both values. An empty one is a BadLine.
Example make_example(std::string_view text, std::string_view label, size_t line);

}  // namespace finetune
