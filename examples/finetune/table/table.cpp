#include "table/table.h"

#include <array>
#include <cerrno>
#include <cstring>
#include <fstream>

#include "table/formats.h"
#include "table/unicode.h"

namespace finetune {

namespace {

constexpr size_t max_file_bytes = size_t{1} << 30;

void refuse_other_formats(std::string_view bytes) {
  constexpr std::pair<std::string_view, std::string_view> signatures[] = {
      {"PK\x03\x04", "a spreadsheet or a zip archive; export or unpack it as CSV"},
      {"\xD0\xCF\x11\xE0", "an Excel workbook; export it as CSV"},
      {"\x1F\x8B", "compressed with gzip; unpack it first"},
      {"PAR1\x15", "a Parquet file; export it as CSV or JSON Lines"},
      {"version https://git-lfs", "a Git LFS pointer; run \"git lfs pull\" to get the data"},
  };
  for (const auto& [signature, what] : signatures) {
    if (bytes.starts_with(signature)) throw BadLine(0, "this is " + std::string(what));
  }
}

}  // namespace

DataError::DataError(std::string_view file, size_t line, std::string_view cause)
    : std::runtime_error(std::string(file) + (line > 0 ? ":" + std::to_string(line) : "") + ": " +
                         std::string(cause)) {}

Example make_example(std::string_view text, std::string_view label, size_t line) {
  Example example{std::string(trim(text)), compose_accents(trim(label)), line};
  if (example.text.empty()) throw BadLine(line, "the text is empty");
  if (example.label.empty()) throw BadLine(line, "the label is empty");
  return example;
}

std::vector<Example> parse_examples(std::string_view bytes, std::string_view file,
                                    const ColumnNames& columns) {
  try {
    refuse_other_formats(bytes);
    const auto text = decode_text(bytes);
    if (trim(text).empty()) throw BadLine(0, "the file is empty");
    return is_json(text) ? parse_json_lines(text, columns) : parse_delimited(text, columns);
  } catch (const BadLine& error) {
    throw DataError(file, error.line, error.what());
  }
}

std::vector<Example> read_examples(const std::filesystem::path& file, const ColumnNames& columns) {
  const auto fail = [&](std::string_view cause) { throw DataError(file.string(), 0, cause); };
  const auto check_size = [&](uintmax_t size) {
    if (size > max_file_bytes) fail("the file is larger than the limit of 1 GiB");
  };
  std::error_code unknown;
  if (std::filesystem::is_directory(file, unknown)) fail("this is a folder, not a file");
  if (const auto size = std::filesystem::file_size(file, unknown); !unknown) check_size(size);

  std::ifstream stream(file, std::ios::binary);
  if (!stream) fail(std::strerror(errno));
  std::string bytes;
  std::array<char, 1 << 16> block{};
  while (stream.read(block.data(), block.size()) || stream.gcount() > 0) {
    bytes.append(block.data(), static_cast<size_t>(stream.gcount()));
    check_size(bytes.size());
  }
  if (stream.bad()) fail("the file could not be read to its end");
  return parse_examples(bytes, file.string(), columns);
}

}  // namespace finetune
