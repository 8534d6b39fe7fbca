// The formats that RowStream reads, a row at a time.
#pragma once

#include <memory>

#include "table/records.h"
#include "table/row_stream.h"

namespace finetune {

class RowReader {
 public:
  virtual ~RowReader() = default;

  /// Takes a row from `lines`, which are whole. Nothing if they end before one does.
  virtual std::optional<Example> take(Cursor& lines, bool are_last) = 0;
  /// Writes the format and the columns into `table`.
  virtual void describe(Table& table) const = 0;
};

/// `head` is the first whole lines of the input.
std::unique_ptr<RowReader> choose_reader(std::string_view head, const TableOptions& options,
                                         const TrainedOn& trained);

}  // namespace finetune
