// Reads labelled texts from CSV, TSV and JSON Lines files, as people save them.
//
// The format, the encoding and the separator are told from the content, never from the file's
// name. Nothing in this folder needs libtorch.
#pragma once

#include <cstddef>
#include <filesystem>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace finetune {

struct Example {
  std::string text;   ///< UTF-8, without the white space around it.
  std::string label;  ///< The same, with accents composed (NFC).
  size_t line = 0;    ///< Where the example starts in its file, counted from 1.
};

/// Columns or JSON keys to read. An empty name means whichever of the usual names the file has.
struct ColumnNames {
  std::string text;
  std::string label;
};

/// Reads as "FILE:LINE: cause", or as "FILE: cause" where `line` is 0.
class DataError : public std::runtime_error {
 public:
  DataError(std::string_view file, size_t line, std::string_view cause);
};

/// Returns at least one example, or throws a DataError. `file` names the bytes in its message.
std::vector<Example> parse_examples(std::string_view bytes, std::string_view file,
                                    const ColumnNames& columns = {});

/// Reads a file or a pipe of at most 1 GiB.
std::vector<Example> read_examples(const std::filesystem::path& file,
                                   const ColumnNames& columns = {});

}  // namespace finetune
