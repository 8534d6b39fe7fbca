#include "table/row_stream.h"

#include <algorithm>
#include <utility>

#include "table/row_readers.h"
#include "table/unicode.h"

namespace finetune {

RowStream::RowStream(std::unique_ptr<ByteSource> source, std::string name, TableOptions options,
                     TrainedOn trained)
    : source_(std::move(source)),
      name_(std::move(name)),
      options_(std::move(options)),
      trained_(std::move(trained)) {
  options_.only_texts = true;
}

RowStream::~RowStream() = default;

void RowStream::decode(std::string_view bytes) {
  bytes_dropped_ += begin_;
  text_.erase(0, begin_);
  end_ -= std::exchange(begin_, 0);
  const size_t old_size = text_.size();
  try {
    decoder_.value().decode(bytes, has_ended_, text_);
  } catch (const BadLine&) {
    bad_bytes_ = std::current_exception();
    has_ended_ = false;
  }
  const size_t last_break = std::string_view(text_).substr(old_size).rfind('\n');
  if (last_break != std::string_view::npos) end_ = old_size + last_break + 1;
  if (has_ended_) end_ = text_.size();
}

void RowStream::read_more() {
  if (bad_bytes_) std::rethrow_exception(bad_bytes_);
  check_row_size(text_.size() - begin_, line_);
  const std::string bytes = source_->read();
  bytes_read_ += bytes.size();
  has_ended_ = bytes.empty();
  decode(bytes);
}

void RowStream::begin() {
  // Long enough for a program that copies a file, and too short for a person to notice.
  constexpr std::chrono::milliseconds patience(100);
  constexpr size_t head_bytes = size_t{1} << 20;
  const auto deadline = std::chrono::steady_clock::now() + 10 * patience;
  std::string head;
  for (bool has_line = false; !has_ended_ && head.size() < head_bytes &&
                              (!has_line || (std::chrono::steady_clock::now() < deadline &&
                                             source_->is_ready(patience)));) {
    const std::string bytes = source_->read();
    has_ended_ = bytes.empty();
    has_line = has_line || bytes.find_first_of("\n\r") != std::string::npos;
    head += bytes;
  }
  bytes_read_ = head.size();
  refuse_other_formats(head);
  decoder_.emplace(head, options_.encoding);
  decode(head);
  const auto lines = [&] { return std::string_view(text_).substr(0, end_); };
  while (!has_ended_ && trim(lines()).empty()) read_more();
  if (!trim(lines()).empty()) reader_ = choose_reader(lines(), options_, trained_);
}

std::optional<Example> RowStream::next(bool waits) {
  if (!decoder_) begin();
  while (reader_) {
    Cursor lines{std::string_view(text_).substr(begin_, end_ - begin_), line_};
    auto example = reader_->take(lines, has_ended_);
    begin_ = end_ - lines.rest.size();
    line_ = lines.line;
    if (example || has_ended_ || (!waits && !source_->is_ready({}))) return example;
    read_more();
  }
  return std::nullopt;
}

std::vector<Example> RowStream::take(size_t most_rows, size_t most_bytes) {
  if (bad_row_) std::rethrow_exception(bad_row_);
  std::vector<Example> rows;
  try {
    for (size_t bytes = 0; rows.size() < most_rows && bytes < most_bytes;) {
      auto example = next(/*waits=*/rows.empty());
      if (!example) break;
      bytes += example->text.size() + example->pair.size();
      for (const std::string& word : example->words) bytes += word.size() + 1;
      rows.push_back(std::move(*example));
    }
  } catch (const BadLine& error) {
    bad_row_ = std::make_exception_ptr(DataError(name_, error.line, error.what()));
    if (rows.empty()) std::rethrow_exception(bad_row_);
  }
  return rows;
}

std::string RowStream::describe() const {
  Table table{.format = Format::plain_text};
  if (reader_) {
    table.format = Format::delimited;
    reader_->describe(table);
  }
  return thaw::detail::printable(name_) + ": " +
         (table.format == Format::plain_text ? "a text on each line"
          : table.format == Format::conll    ? "CoNLL, with " + describe_columns(table)
                                             : describe_columns(table));
}

std::optional<double> RowStream::share_taken() const {
  const auto size = source_->size();
  const auto decoded = static_cast<double>(bytes_dropped_ + text_.size());
  if (!size || *size == 0 || decoded == 0) return std::nullopt;
  return std::min(1.0, static_cast<double>(bytes_read_) / static_cast<double>(*size) *
                           static_cast<double>(bytes_dropped_ + begin_) / decoded);
}

}  // namespace finetune
