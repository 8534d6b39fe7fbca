#include "table/formats.h"

#include <algorithm>

#include "table/unicode.h"

namespace finetune {

// Not by libmagic, which needs a database at run time and knows no Git LFS pointer.
void refuse_other_formats(std::string_view bytes) {
  constexpr std::pair<std::string_view, std::string_view> signatures[] = {
      {"PK\x03\x04", "a spreadsheet or a zip archive; export or unpack it as CSV"},
      {"\xD0\xCF\x11\xE0", "an Excel workbook; export it as CSV"},
      {"\x1F\x8B", "compressed with gzip; unpack it first"},
      {"PAR1\x15", "a Parquet file; export it as CSV or JSON Lines"},
      {"%PDF-1.", "a PDF document; export it as text"},
      {"{\\rtf1", "a document in Rich Text Format; save it as plain text"},
      {"version https://git-lfs", "a Git LFS pointer; run \"git lfs pull\" to get the data"},
  };
  for (const auto& [signature, what] : signatures) {
    if (bytes.starts_with(signature)) throw BadLine(0, "this is ", what);
  }
}

void check_row_size(size_t bytes, size_t line) {
  constexpr size_t max_row_bytes = size_t{1} << 26;
  if (bytes > max_row_bytes) throw BadLine(line, "this row is larger than the limit of 64 MiB");
}

std::string_view take_line(std::string_view& text) {
  const auto line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

Example make_example(std::string_view text, std::optional<std::string_view> pair,
                     std::string_view label, size_t line, const TableOptions& options) {
  check_row_size(text.size() + pair.value_or("").size() + label.size(), line);
  // Each row gets its prediction, which may count characters or continue after a line break.
  if (options.only_texts) return {std::string(text), "", line, std::string(pair.value_or(""))};
  Example example{std::string(trim(text)), compose_accents(trim(label)), line,
                  std::string(trim(pair.value_or("")))};
  if (!options.needs_labels()) return example;
  if (example.text.empty()) throw BadLine(line, "the text is empty");
  if (pair && example.pair.empty()) throw BadLine(line, "the second text is empty");
  if (example.label.empty() && options.task != TaskKind::multi_label) {
    throw BadLine(line, "the ", options.task == TaskKind::regress ? "score" : "label", " is empty");
  }
  return example;
}

}  // namespace finetune
