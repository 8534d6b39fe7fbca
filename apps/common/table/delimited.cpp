// A whole CSV or TSV file.
#include <algorithm>
#include <unordered_set>

#include "table/formats.h"
#include "table/rows.h"
#include "table/unicode.h"

namespace finetune {

namespace {

bool is_another_header(const Example& row, const TableOptions& options) {
  return options.needs_labels() && row.label.size() < 16 && row.text.size() < 16 &&
         count_roles({row.text, row.label}, {.task = options.task}) == 2;
}

Table read_rows(std::string_view text, const Layout& layout, bool honour_quotes,
                const TableOptions& options) {
  Table table;
  auto& examples = table.examples;
  examples.reserve(static_cast<size_t>(std::ranges::count(layout.body.rest, '\n')) + 1);
  RowRecogniser recogniser(layout);
  std::vector<Cursor> long_records;
  Cursor cursor = layout.body;
  cursor.honours_quotes = honour_quotes;
  while (!cursor.rest.empty()) {
    Cursor record = cursor;
    const auto fields = cursor.take_record();
    auto example = example_of_row(fields, layout, record.line, options);
    if (!example) continue;
    if (!examples.empty() && is_another_header(*example, options)) {
      throw BadLine(record.line, "this is another header; give joined files the same one");
    }
    examples.push_back(std::move(*example));
    recogniser.learn(fields);
    record.rest.remove_suffix(cursor.rest.size());
    if (record.rest.find('\n') < record.rest.size() - 1) long_records.push_back(record);
  }
  if (examples.empty()) throw BadLine(layout.header_line, "there are no rows below the header");
  for (const Cursor& record : long_records) recogniser.check_swallows_no_rows(record);
  table.title_lines = recogniser.count_title_lines(text);
  return table;
}

/// The reading without quotes is taken where it gives whole rows, and the other fails or runs rows
/// together. In one column any line is a whole row, so there it must fail.
Table read_rows_quoted_or_not(std::string_view text, const Layout& layout,
                              const TableOptions& options) {
  const auto read = [&](bool honour_quotes) {
    return read_rows(text, layout, honour_quotes, options);
  };
  if (layout.body.rest.find('"') == std::string_view::npos) return read(false);
  Table literal;
  try {
    literal = read(false);
  } catch (const BadLine&) {
    return read(true);
  }
  try {
    Table unquoted = read(true);
    const bool loses_rows =
        layout.width() > 1 && unquoted.examples.size() < literal.examples.size();
    return loses_rows ? std::move(literal) : std::move(unquoted);
  } catch (const BadLine&) {
    return literal;
  }
}

/// Without a header, nothing but the values can show that the columns are not as assumed.
void check_assumed_columns(const std::vector<Example>& examples, const TableOptions& options) {
  const Example& first = examples.front();
  if (count_roles({first.text, first.label}, {.task = options.task}) == 2 &&
      std::ranges::count(examples, first.label, &Example::label) == 1) {
    throw BadLine(first.line, "this is a header; leave out --no-header");
  }
  const auto has_no_label = [](const Example& each) { return each.label.empty(); };
  if (options.task == TaskKind::multi_label && has_no_label(first) && examples.size() > 1 &&
      std::ranges::count_if(examples, has_no_label) <= 2) {
    throw BadLine(first.line, "this looks like a title, since the rows below have labels; remove ",
                  "it, or write [] for a row without labels");
  }
  if (!options.text.empty() || !options.label.empty() || options.task == TaskKind::regress) return;
  std::unordered_set<std::string_view> texts, labels;
  for (const auto& example : examples) labels.insert(example.label);
  for (const auto& example : examples) {
    if (texts.insert(example.text); texts.size() >= labels.size()) return;
  }
  throw BadLine(first.line,
                "column 2 has more different values than column 1, so it is not the label; pass "
                "--text-column 2 --label-column 1");
}

}  // namespace

Table parse_delimited(std::string_view text, const TableOptions& options) {
  const Layout layout = find_layout(text, options);
  Table table = layout.may_lack_quoting() ? read_rows_quoted_or_not(text, layout, options)
                                          : read_rows(text, layout, true, options);
  name_columns(layout, table);
  if (options.no_header) check_assumed_columns(table.examples, options);
  return table;
}

}  // namespace finetune
