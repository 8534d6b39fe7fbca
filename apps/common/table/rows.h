// One row of a CSV or TSV file, and the ways in which rows get lost there.
#pragma once

#include <functional>
#include <unordered_set>

#include "table/layout.h"

namespace finetune {

/// Nothing for a blank row, or for the header where it comes again. A row that does not fit the
/// layout is a BadLine.
std::optional<Example> example_of_row(const Record& fields, const Layout& layout, size_t line,
                                      const TableOptions& options);

/// Tells a line that is a row from a line of a text, by the values that a short column has in the
/// other rows. That is the label's, or else the first that is no text.
class RowRecogniser {
 public:
  explicit RowRecogniser(const Layout& layout);

  void learn(const Record& fields);

  /// A stray quote at the start of a text runs on to the next one. `record` spans several lines.
  void check_swallows_no_rows(Cursor record) const;

  /// Counts the lines of `text` above the header. Those of a file that was sorted, or joined to
  /// another, are rows, and a BadLine.
  size_t count_title_lines(std::string_view text) const;

 private:
  bool is_known(const std::string& value) const;

  const Layout& layout_;
  std::optional<size_t> column_;
  std::unordered_set<std::string> values_;
  bool are_numbers_ = true;
};

}  // namespace finetune
