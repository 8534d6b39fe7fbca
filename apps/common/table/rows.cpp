#include "table/rows.h"

#include <algorithm>
#include <set>

#include "table/unicode.h"
#include "table/values.h"

namespace finetune {

namespace {

/// Where the header comes again, as it does in files that were joined: its columns there.
std::optional<Columns> as_header(const Record& fields, const Layout& layout) {
  const auto place_of = [&](size_t column) -> size_t {
    const auto has_its_name = [&](std::string_view field) {
      // A TSV is also read with its quotes left in.
      if (field.size() > 1 && field.front() == '"') field = field.substr(1, field.size() - 2);
      return is_same_name(field, layout.names[column]);
    };
    if (column < fields.size() && has_its_name(fields[column])) return column;
    return std::ranges::find_if(fields, has_its_name) - fields.begin();
  };
  if (layout.header_line == 0) return std::nullopt;
  const auto& [text, label, pair] = layout.columns;
  Columns again;
  if (label) again.label = place_of(*label);
  again.text = place_of(text);
  if ((label && again.label == fields.size()) || again.text == fields.size()) return std::nullopt;
  if (pair) again.pair = place_of(*pair);
  // One name could be a text by chance.
  for (size_t column = 0; !label && column < layout.width(); ++column) {
    if (place_of(column) == fields.size()) return std::nullopt;
  }
  if (layout.width() == 1 && fields[0] != layout.names[0]) return std::nullopt;
  return again;
}

void check_width(const Record& fields, const Layout& layout, size_t line) {
  const size_t width = layout.width();
  // An unquoted separator pushes the last column out. Where that column may be empty, only the
  // row's length gives it away.
  const bool last_is_unused = !layout.columns.uses(width - 1);
  const bool overflows =
      filled_width(fields) > width || (last_is_unused && fields.size() > layout.names.size());
  if (!overflows && fields.size() >= width) return;
  throw BadLine(line, "this row has ", fields.size(),
                fields.size() == 1 ? " field and the " : " fields and the ",
                layout.header_line > 0 ? "header" : "first", " has ", width,
                "; a text with a separator or a line break needs quotes around it");
}

}  // namespace

std::optional<Example> example_of_row(const Record& fields, const Layout& layout, size_t line,
                                      const TableOptions& options) {
  if (is_filler(fields)) return std::nullopt;
  if (const auto again = as_header(fields, layout)) {
    if (*again == layout.columns) return std::nullopt;
    throw BadLine(line, "the header of line ", layout.header_line,
                  " comes again in another order; give joined files the same columns");
  }
  check_width(fields, layout, line);
  const auto& [text, label, pair] = layout.columns;
  return make_example(fields[text],
                      pair ? std::optional<std::string_view>(fields[*pair]) : std::nullopt,
                      label ? std::string_view(fields[*label]) : "", line, options);
}

RowRecogniser::RowRecogniser(const Layout& layout)
    : layout_(layout), column_(layout.columns.label) {
  for (size_t column = 0; !column_ && column < layout.width(); ++column) {
    if (!layout.columns.uses(column)) column_ = column;
  }
}

void RowRecogniser::learn(const Record& fields) {
  // Without labels a file may be of any length, and this must not grow with it.
  constexpr size_t most_values = 10'000, longest_value = 200;
  if (!column_ || fields[*column_].empty()) return;
  const std::string& value = fields[*column_];
  are_numbers_ = are_numbers_ && as_number(value);
  if (layout_.columns.label || (values_.size() < most_values && value.size() < longest_value)) {
    values_.insert(compose_accents(value));
  }
}

bool RowRecogniser::is_known(const std::string& value) const {
  // Scores and ids seldom repeat. A few numbers are classes, and a text may end in another.
  constexpr size_t most_classes = 21;
  const bool are_open = !layout_.columns.label || values_.size() > most_classes;
  return values_.contains(compose_accents(value)) ||
         (are_numbers_ && are_open && !values_.empty() && as_number(value));
}

void RowRecogniser::check_swallows_no_rows(Cursor record) const {
  if (!column_) return;
  const size_t first_line = record.line;
  const size_t from_end = layout_.names.size() - *column_;
  size_t lines = 0;
  size_t rows = 0;
  for (record.honours_quotes = false; !record.rest.empty();) {
    const Record fields = record.take_record();
    if (is_filler(fields)) continue;
    ++lines;
    const auto is_value = [&](size_t place) {
      return place < fields.size() && is_known(fields[place]);
    };
    if (fields.size() >= layout_.width() &&
        (is_value(*column_) || is_value(fields.size() - from_end))) {
      ++rows;
    }
  }
  // One of the lines holds the record's own value.
  if (rows < 2 || 2 * (rows - 1) < lines - 1) return;
  throw BadLine(first_line, "the quote here joins ", lines, " lines that are rows ",
                layout_.columns.label ? "with labels " : "",
                "of their own; a quote that is part of a text is written as \"\", with quotes ",
                "around the text");
}

// A row has a row's fields, and a value that occurs again, or there are too many for a title.
size_t RowRecogniser::count_title_lines(std::string_view text) const {
  constexpr size_t max_titles_like_rows = 2;
  const size_t column = column_.value_or(layout_.columns.text);
  std::set<std::string> other_values;
  size_t titles = 0;
  for (Cursor cursor{text, 1, layout_.body.separator, false}; cursor.line < layout_.header_line;) {
    const size_t line = cursor.line;
    Record fields = cursor.take_record();
    if (is_filler(fields)) continue;
    ++titles;
    for (auto& field : fields) {
      std::erase(field, '"');
      field = compose_accents(field);
    }
    const bool has_value =
        filled_width(fields) > 1 &&
        std::ranges::any_of(fields, [&](auto& field) { return values_.contains(field); });
    const bool is_like_row = fields.size() >= layout_.width() && !fields[0].starts_with('#') &&
                             !fields[layout_.columns.text].empty() && !fields[column].empty();
    if (has_value || (is_like_row && (!other_values.insert(fields[column]).second ||
                                      other_values.size() > max_titles_like_rows))) {
      throw BadLine(line, "this looks like a row, but the header is below it, on line ",
                    layout_.header_line,
                    "; move the header to the top, or remove the lines above it");
    }
  }
  return titles;
}

}  // namespace finetune
