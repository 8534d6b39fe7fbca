// The rows of CSV and TSV files, and the ways in which rows get lost there.
#include <algorithm>
#include <optional>
#include <set>
#include <unordered_set>

#include "table/formats.h"
#include "table/layout.h"
#include "table/unicode.h"

namespace finetune {

namespace {

using LabelSet = std::unordered_set<std::string_view>;

LabelSet labels_of(const std::vector<Example>& examples) {
  LabelSet labels;
  for (const auto& example : examples) labels.insert(example.label);
  return labels;
}

/// Where the header comes again, as it does in files that were joined: the places of its text and
/// its label there.
std::optional<Columns> as_header(const Record& fields, const Layout& layout) {
  const auto place_of = [&](size_t column) -> size_t {
    const auto has_its_name = [&](std::string_view field) {
      // A TSV is also read with its quotes left in.
      if (field.size() > 1 && field.front() == '"') field = field.substr(1, field.size() - 2);
      return is_same_name(field, layout.names[column]);
    };
    return std::ranges::find_if(fields, has_its_name) - fields.begin();
  };
  const size_t label = layout.header_line > 0 ? place_of(layout.columns.label) : fields.size();
  if (label == fields.size()) return std::nullopt;
  const size_t text = place_of(layout.columns.text);
  return text < fields.size() ? std::optional(Columns{text, label}) : std::nullopt;
}

void check_width(const Record& fields, const Layout& layout, size_t line) {
  const size_t width = layout.width();
  // An unquoted separator pushes the last column out. Where that column may be empty, only the
  // row's length gives it away.
  const bool last_is_unused = width > std::max(layout.columns.text, layout.columns.label) + 1;
  const bool overflows =
      filled_width(fields) > width || (last_is_unused && fields.size() > layout.names.size());
  if (!overflows && fields.size() >= width) return;
  throw BadLine(line, "this row has ", fields.size(),
                fields.size() == 1 ? " field and the " : " fields and the ",
                layout.header_line > 0 ? "header" : "first", " has ", width,
                "; a text with a separator or a line break needs quotes around it");
}

/// A stray quote at the start of a text runs on to the next one. `record` spans several lines.
void check_swallows_no_rows(Cursor record, const Layout& layout, const LabelSet& labels) {
  const size_t first_line = record.line;
  const size_t from_end = layout.names.size() - layout.columns.label;
  size_t lines = 0;
  size_t rows = 0;
  for (record.honours_quotes = false; !record.rest.empty();) {
    const Record fields = record.take_record();
    if (is_filler(fields)) continue;
    ++lines;
    const auto is_label = [&](size_t place) {
      return place < fields.size() && labels.contains(compose_accents(fields[place]));
    };
    if (fields.size() >= layout.width() &&
        (is_label(layout.columns.label) || is_label(fields.size() - from_end))) {
      ++rows;
    }
  }
  // One of the lines holds the record's own label.
  if (rows < 2 || 2 * (rows - 1) < lines - 1) return;
  throw BadLine(first_line, "the quote here joins ", lines,
                " lines that are rows with labels of their own; a quote that is "
                "part of a text is written as \"\", with quotes around the text");
}

std::vector<Example> read_rows(const Layout& layout, bool honour_quotes) {
  std::vector<Example> examples;
  examples.reserve(static_cast<size_t>(std::ranges::count(layout.body.rest, '\n')) + 1);
  std::vector<Cursor> long_records;
  Cursor cursor = layout.body;
  cursor.honours_quotes = honour_quotes;
  while (!cursor.rest.empty()) {
    Cursor record = cursor;
    const auto fields = cursor.take_record();
    if (is_filler(fields)) continue;
    if (const auto again = as_header(fields, layout)) {
      if (again->text == layout.columns.text && again->label == layout.columns.label) continue;
      throw BadLine(record.line, "the header of line ", layout.header_line,
                    " comes again in another order; give joined files the same columns");
    }
    check_width(fields, layout, record.line);
    if (!examples.empty() && fields[layout.columns.label].size() < 16 &&
        fields[layout.columns.text].size() < 16 &&
        count_roles({fields[layout.columns.text], fields[layout.columns.label]}, {}) == 2) {
      throw BadLine(record.line, "this is another header; give joined files the same one");
    }
    examples.push_back(
        make_example(fields[layout.columns.text], fields[layout.columns.label], record.line));
    record.rest.remove_suffix(cursor.rest.size());
    if (record.rest.find('\n') < record.rest.size() - 1) long_records.push_back(record);
  }
  if (examples.empty()) throw BadLine(layout.header_line, "there are no rows below the header");
  if (!long_records.empty()) {
    const LabelSet labels = labels_of(examples);
    for (const Cursor& record : long_records) check_swallows_no_rows(record, layout, labels);
  }
  return examples;
}

/// Spreadsheets quote a TSV as they do a CSV, while most scripts write it with no quoting at all.
/// The second reading is taken where it gives whole rows and the first fails or runs rows together.
std::vector<Example> read_tab_separated_rows(const Layout& layout) {
  if (layout.body.rest.find('"') == std::string_view::npos) return read_rows(layout, false);
  std::vector<Example> literal;
  try {
    literal = read_rows(layout, false);
  } catch (const BadLine&) {
    return read_rows(layout, true);
  }
  try {
    auto unquoted = read_rows(layout, true);
    return unquoted.size() < literal.size() ? std::move(literal) : std::move(unquoted);
  } catch (const BadLine&) {
    return literal;
  }
}

/// Counts the lines above the header. Those of a file that was sorted, or joined to another, are
/// rows: they have a row's fields, and a label that occurs again, or are too many for a title.
size_t count_title_lines(std::string_view text, const Layout& layout,
                         const std::vector<Example>& examples) {
  constexpr size_t max_titles_like_rows = 2;
  if (layout.header_line <= 1) return 0;
  const LabelSet labels = labels_of(examples);
  std::set<std::string> other_labels;
  size_t titles = 0;
  for (Cursor cursor{text, 1, layout.body.separator, false}; cursor.line < layout.header_line;) {
    const size_t line = cursor.line;
    Record fields = cursor.take_record();
    if (is_filler(fields)) continue;
    ++titles;
    for (auto& field : fields) {
      std::erase(field, '"');
      field = compose_accents(field);
    }
    const bool has_label =
        filled_width(fields) > 1 &&
        std::ranges::any_of(fields, [&](auto& field) { return labels.contains(field); });
    const bool is_like_row = fields.size() >= layout.width() && !fields[0].starts_with('#') &&
                             !fields[layout.columns.text].empty() &&
                             !fields[layout.columns.label].empty();
    if (has_label || (is_like_row && (!other_labels.insert(fields[layout.columns.label]).second ||
                                      other_labels.size() > max_titles_like_rows))) {
      throw BadLine(line, "this looks like a row, but the header is below it, on line ",
                    layout.header_line,
                    "; move the header to the top, or remove the lines above it");
    }
  }
  return titles;
}

/// Without a header, nothing but the values can show that the columns are not as assumed.
void check_assumed_columns(const std::vector<Example>& examples, const TableOptions& options) {
  const Example& first = examples.front();
  if (count_roles({first.text, first.label}, {}) == 2 &&
      std::ranges::count(examples, first.label, &Example::label) == 1) {
    throw BadLine(first.line, "this is a header; leave out --no-header");
  }
  if (!options.text.empty() || !options.label.empty()) return;
  LabelSet texts;
  const size_t labels = labels_of(examples).size();
  for (const auto& example : examples) {
    if (texts.insert(example.text); texts.size() >= labels) return;
  }
  throw BadLine(first.line,
                "column 2 has more different values than column 1, so it is not the label; pass "
                "--text-column 2 --label-column 1");
}

}  // namespace

Table parse_delimited(std::string_view text, const TableOptions& options) {
  const Layout layout = find_layout(text, options);
  Table table{.examples = layout.body.separator == '\t' ? read_tab_separated_rows(layout)
                                                        : read_rows(layout, true),
              .text_column = layout.names[layout.columns.text],
              .label_column = layout.names[layout.columns.label]};
  for (size_t i = 0; i < layout.width(); ++i) {
    if (i != layout.columns.text && i != layout.columns.label) {
      table.other_columns.push_back(layout.names[i]);
    }
  }
  table.title_lines = count_title_lines(text, layout, table.examples);
  if (options.no_header) check_assumed_columns(table.examples, options);
  return table;
}

}  // namespace finetune
