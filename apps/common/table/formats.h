// The readers behind parse_table. Each takes text that decode_text has made, and leaves a label as
// it is written.
#pragma once

#include <optional>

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

/// A BadLine if the first bytes are those of a spreadsheet, an archive or the like.
void refuse_other_formats(std::string_view bytes);

/// A BadLine if a text or a line of this size would not fit in memory once it is parsed.
void check_row_size(size_t bytes, size_t line);

/// Removes the first line from `text`, and returns it without its line break.
std::string_view take_line(std::string_view& text);

/// Tidies the values. One that is empty, and that the task needs, is a BadLine.
Example make_example(std::string_view text, std::optional<std::string_view> pair,
                     std::string_view label, size_t line, const TableOptions& options);

Table parse_delimited(std::string_view text, const TableOptions& options);
Table parse_json_lines(std::string_view text, const TableOptions& options);
Table parse_conll(std::string_view text, const TableOptions& options);

}  // namespace finetune
