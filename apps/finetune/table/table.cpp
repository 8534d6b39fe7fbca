#include "table/table.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <utility>

#include "table/encoding.h"
#include "table/formats.h"
#include "table/unicode.h"

namespace finetune {

namespace {

using thaw::detail::with_commas;

constexpr size_t max_file_bytes = size_t{1} << 30;
constexpr int64_t max_lines = 10'000'000;
constexpr size_t max_row_bytes = size_t{1} << 26;

// Not by libmagic, which needs a database at run time and knows no Git LFS pointer.
void refuse_other_formats(std::string_view bytes) {
  constexpr std::pair<std::string_view, std::string_view> signatures[] = {
      {"PK\x03\x04", "a spreadsheet or a zip archive; export or unpack it as CSV"},
      {"\xD0\xCF\x11\xE0", "an Excel workbook; export it as CSV"},
      {"\x1F\x8B", "compressed with gzip; unpack it first"},
      {"PAR1\x15", "a Parquet file; export it as CSV or JSON Lines"},
      {"version https://git-lfs", "a Git LFS pointer; run \"git lfs pull\" to get the data"},
  };
  for (const auto& [signature, what] : signatures) {
    if (bytes.starts_with(signature)) throw BadLine(0, "this is ", what);
  }
}

}  // namespace

DataError::DataError(std::string_view file, size_t line, std::string_view cause)
    : std::runtime_error(thaw::detail::printable(file) +
                         (line > 0 ? ":" + std::to_string(line) : "") + ": " + std::string(cause)) {
}

void check_row_size(size_t bytes, size_t line) {
  if (bytes > max_row_bytes) throw BadLine(line, "this row is larger than the limit of 64 MiB");
}

Example make_example(std::string_view text, std::string_view label, size_t line) {
  check_row_size(text.size() + label.size(), line);
  Example example{std::string(trim(text)), compose_accents(trim(label)), line};
  if (example.text.empty()) throw BadLine(line, "the text is empty");
  if (example.label.empty()) throw BadLine(line, "the label is empty");
  return example;
}

Table parse_table(std::string bytes, std::string_view file, const TableOptions& options) {
  try {
    refuse_other_formats(bytes);
    const auto text = decode_text(std::exchange(bytes, {}), options.encoding);
    if (trim(text).empty()) throw BadLine(0, "the file is empty");
    if (const auto lines = std::ranges::count(text, '\n'); lines > max_lines) {
      throw BadLine(0, "the file has ", with_commas(lines), " lines, and the limit is ",
                    with_commas(max_lines));
    }
    Table table = is_json(text) ? parse_json_lines(text, options) : parse_delimited(text, options);
    table.file = file;
    table.ends_in_line_break = text.ends_with('\n');
    return table;
  } catch (const BadLine& error) {
    throw DataError(file, error.line, error.what());
  }
}

Table read_table(const std::filesystem::path& file, const TableOptions& options) {
  const auto fail = [&](std::string_view cause) { throw DataError(file.string(), 0, cause); };
  const auto check_size = [&](uintmax_t size) {
    if (size > max_file_bytes) fail("the file is larger than the limit of 1 GiB");
  };
  std::error_code unknown;
  if (std::filesystem::is_directory(file, unknown)) fail("this is a folder, not a file");
  std::string bytes;
  if (const auto size = std::filesystem::file_size(file, unknown); !unknown) {
    check_size(size);
    bytes.reserve(size);
  }

  std::ifstream stream(file, std::ios::binary);
  if (!stream) fail(std::strerror(errno));
  std::array<char, 1 << 16> block{};
  while (stream.read(block.data(), block.size()) || stream.gcount() > 0) {
    bytes.append(block.data(), static_cast<size_t>(stream.gcount()));
    check_size(bytes.size());
  }
  if (stream.bad()) fail("the file could not be read to its end");
  return parse_table(std::move(bytes), file.string(), options);
}

std::string describe(const Table& table) {
  std::string line = thaw::detail::printable(table.file) + ": " +
                     with_commas(std::ssize(table.examples)) +
                     (table.examples.size() == 1 ? " row" : " rows") + "; texts from " +
                     quote(table.text_column) + ", labels from " + quote(table.label_column);
  if (!table.other_columns.empty()) {
    line += "; not using " + thaw::detail::quote_list(table.other_columns, 12);
  }
  if (table.title_lines > 0) {
    line += "; passed over " + std::to_string(table.title_lines) +
            (table.title_lines == 1 ? " line" : " lines") + " above the header";
  }
  return line;
}

}  // namespace finetune
