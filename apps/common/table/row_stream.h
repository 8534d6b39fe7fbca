// The texts of a file or a pipe of any length, as they come: for thaw-predict.
//
// It reads what parse_table does, and plain text as one example to a line. The first lines decide
// the format.
#pragma once

#include <exception>
#include <memory>
#include <optional>

#include "table/byte_source.h"
#include "table/encoding.h"
#include "table/table.h"

namespace finetune {

class RowReader;

/// What is known of a model's training file. Its columns are looked for before the usual ones.
struct TrainedOn {
  std::string text_column;
  std::string pair_column;
  std::vector<std::string> labels;
};

class RowStream {
 public:
  /// `name` is for messages.
  RowStream(std::unique_ptr<ByteSource> source, std::string name, TableOptions options,
            TrainedOn trained = {});
  ~RowStream();

  /// Waits for one row, and adds those that are there already, up to about these limits. Empty at
  /// the end. A DataError is thrown only once all the rows before it have been taken.
  std::vector<Example> take(size_t most_rows, size_t most_bytes);

  /// One line about the format and the columns, once a row has been taken.
  std::string describe() const;
  /// The part of the input that has been taken, from 0 to 1, unless it is a pipe.
  std::optional<double> share_taken() const;

 private:
  void begin();
  void read_more();
  void decode(std::string_view bytes);
  std::optional<Example> next(bool waits);

  std::unique_ptr<ByteSource> source_;
  std::string name_;
  TableOptions options_;
  TrainedOn trained_;
  std::optional<TextDecoder> decoder_;
  std::unique_ptr<RowReader> reader_;

  std::string text_;  // Taken up to begin_, and in whole lines up to end_.
  size_t begin_ = 0, end_ = 0;
  size_t line_ = 1;                              // At begin_.
  uint64_t bytes_read_ = 0, bytes_dropped_ = 0;  // The second are decoded ones, before text_.
  bool has_ended_ = false;
  std::exception_ptr bad_bytes_, bad_row_;
};

}  // namespace finetune
