// JSON Lines: one object on each line.
#pragma once

#include <optional>
#include <set>

#include "table/table.h"

namespace finetune {

/// Whether the first line with content starts a JSON object, or an array of them.
bool is_json(std::string_view text);

/// The keys of the first object in `text`. None if that is not whole.
std::vector<std::string> first_keys(std::string_view text);

class JsonLines {
 public:
  explicit JsonLines(TableOptions options) : wanted_(std::move(options)) {}

  /// Nothing for a blank line or a comment. The first object decides which keys are read.
  std::optional<Example> read(std::string_view source, size_t line);

  /// Writes the keys that have been met into `table`.
  void name_columns(Table& table) const;

 private:
  TableOptions wanted_;
  bool has_begun_ = false;
  std::set<std::string> others_;
};

}  // namespace finetune
