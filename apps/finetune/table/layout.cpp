#include "table/layout.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "table/formats.h"
#include "table/unicode.h"

namespace finetune {

namespace {

constexpr std::string_view separators = ",\t;|";
constexpr size_t max_lines_above_header = 50;

/// The first line that names both columns, under any separator. Failing that, the line most like a
/// header, for the error to point at.
Layout find_header(std::string_view text, const TableOptions& wanted) {
  std::optional<Layout> best;
  std::optional<BadLine> first_error;
  std::pair<int, bool> best_score;  // How many roles it names; whether it has several columns.
  for (Cursor start{text}; !start.rest.empty() && start.line <= max_lines_above_header + 1;
       start.skip_line()) {
    for (const char separator : separators) {
      Cursor cursor{start.rest, start.line, separator};
      try {
        auto names = cursor.take_record();
        const std::pair score(count_roles(names, wanted), filled_width(names) > 1);
        if (filled_width(names) == 0 || (best && score <= best_score)) continue;
        best = Layout{std::move(names), start.line, cursor};
        best_score = score;
        if (score == std::pair(2, true)) return *best;
      } catch (const BadLine& error) {  // A title, or the wrong separator.
        if (!first_error) first_error = error;
      }
    }
  }
  if (best) return *best;
  throw first_error.value_or(BadLine(1, "there is no header"));
}

/// The width of the first row, and how many of the first rows have it.
std::pair<size_t, size_t> measure_rows(Cursor cursor) {
  constexpr size_t sample = 200;
  size_t width = 0;
  size_t alike = 0;
  try {
    for (size_t rows = 0; rows < sample && !cursor.rest.empty();) {
      const Record fields = cursor.take_record();
      if (is_filler(fields)) continue;
      if (rows++ == 0) width = fields.size();
      alike += fields.size() == width ? 1 : 0;
    }
  } catch (const BadLine&) {
    return {width, alike};
  }
  return {width, alike};
}

/// The separator under which the most rows are as wide as the first. Texts hold no tabs by chance.
Layout find_numbered_columns(std::string_view text) {
  Layout layout;
  size_t most = 0;
  char tied = 0;
  for (const char separator : {'\t', ',', ';', '|'}) {
    const Cursor cursor{text, 1, separator};
    const auto [width, alike] =
        std::max(measure_rows(cursor), measure_rows({text, 1, separator, separator != '\t'}),
                 [](const auto& a, const auto& b) { return a.second < b.second; });
    if (width < 2 || alike < most) continue;
    tied = alike == most ? separator : '\0';
    if (alike == most) continue;
    most = alike;
    layout = {.body = cursor};
    while (layout.names.size() < width)
      layout.names.push_back(std::to_string(layout.names.size() + 1));
  }
  if (most == 0) throw BadLine(1, "the first row has one field, and needs a text and a label");
  if (tied != 0 && layout.body.separator != '\t') {
    throw BadLine(1, "the separator could be ", quote({&layout.body.separator, 1}), " or ",
                  quote({&tied, 1}), "; add a header, or put quotes around the texts");
  }
  return layout;
}

std::optional<size_t> column_number(const std::string& flag, const std::string& given,
                                    size_t width) {
  if (given.empty()) return std::nullopt;
  size_t number = 0;
  const char* last = given.data() + given.size();
  if (std::from_chars(given.data(), last, number).ptr != last || number < 1 || number > width) {
    throw BadLine(1, "with --no-header, ", flag, " is a number from 1 to ", width, ", not ",
                  quote(given));
  }
  return number - 1;
}

Columns choose_by_number(size_t width, const TableOptions& options) {
  const auto text = column_number("--text-column", options.text, width);
  const auto label = column_number("--label-column", options.label, width);
  if (width > 2 && !(text && label)) {
    throw BadLine(1, "there are ", width,
                  " columns; give the numbers of two with --text-column and --label-column");
  }
  if (text && text == label) throw BadLine(1, "one column cannot be both the text and the label");
  const size_t text_column = text.value_or(1 - label.value_or(1));
  return {text_column, label.value_or(1 - text_column)};
}

}  // namespace

Layout find_layout(std::string_view text, const TableOptions& options) {
  if (options.no_header) {
    Layout layout = find_numbered_columns(text);
    layout.columns = choose_by_number(layout.width(), options);
    return layout;
  }
  Layout layout = find_header(text, options);
  try {
    layout.columns = find_columns(layout.names, options, layout.header_line, "column");
  } catch (const BadLine& error) {
    if (count_roles(layout.names, {}) == 2) throw;
    throw BadLine(error.line, error.what(),
                  ". If the file has no header, pass --no-header with the columns' "
                  "numbers, as in --text-column 1 --label-column 2");
  }
  return layout;
}

}  // namespace finetune
