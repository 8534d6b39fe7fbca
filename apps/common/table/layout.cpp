#include "table/layout.h"

#include <algorithm>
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

struct RowWidths {
  size_t first = 0;
  size_t rows = 0;
  size_t alike = 0;  ///< The rows that are as wide as the first.

  bool agree() const { return 10 * alike >= 9 * rows; }
};

/// Of the first rows.
RowWidths measure_as_quoted(Cursor cursor) {
  constexpr size_t sample = 200;
  RowWidths widths;
  try {
    while (widths.rows < sample && !cursor.rest.empty()) {
      const Record fields = cursor.take_record();
      if (is_filler(fields)) continue;
      if (widths.rows++ == 0) widths.first = fields.size();
      widths.alike += fields.size() == widths.first ? 1 : 0;
    }
  } catch (const BadLine&) {
    ++widths.rows;
  }
  return widths;
}

RowWidths measure_rows(Cursor cursor) {
  const RowWidths quoted = measure_as_quoted(cursor);
  if (cursor.separator != '\t') return quoted;
  cursor.honours_quotes = false;
  const RowWidths literal = measure_as_quoted(cursor);
  return literal.alike > quoted.alike ? literal : quoted;
}

/// The separator under which the most rows are as wide as the first. Texts hold no tabs by chance.
Layout find_numbered_columns(std::string_view text, const TableOptions& options) {
  Layout layout;
  size_t most = 0;
  char tied = 0;
  for (const char separator : {'\t', ',', ';', '|'}) {
    const Cursor cursor{text, 1, separator};
    const RowWidths widths = measure_rows(cursor);
    const size_t width = widths.first, alike = widths.alike;
    if (!options.needs_labels() && !widths.agree()) continue;
    if (width < 2 || alike < most) continue;
    tied = alike == most ? separator : '\0';
    if (alike == most) continue;
    most = alike;
    layout = {.body = cursor};
    while (layout.names.size() < width)
      layout.names.push_back(std::to_string(layout.names.size() + 1));
  }
  if (most == 0 && !options.needs_labels())
    return {.names = {"1"}, .body = {text, 1, no_separator}};
  if (most == 0) throw BadLine(1, "the first row has one field, and needs a text and a label");
  if (tied != 0 && layout.body.separator != '\t') {
    throw BadLine(1, "the separator could be ", quote({&layout.body.separator, 1}), " or ",
                  quote({&tied, 1}), "; add a header, or put quotes around the texts");
  }
  return layout;
}

Columns choose_by_number(size_t width, const TableOptions& options) {
  const auto text = column_number("--text-column", options.text, width, 1);
  const auto pair = column_number("--text-pair-column", options.pair, width, 1);
  const auto label = options.needs_labels() || width > 1
                         ? column_number("--label-column", options.label, width, 1)
                         : std::nullopt;
  if (text && text == label) throw BadLine(1, "one column cannot be both the text and the label");
  if (pair && (pair == text || pair == label)) {
    throw BadLine(1, "--text-pair-column is the number of a column that has another use");
  }
  if (!options.needs_labels()) {
    if (!text && width > 2) {
      throw BadLine(1, "there are ", width, " columns; give the text's number with --text-column");
    }
    return {.text = text.value_or(pair == 0 || label == 0 ? 1 : 0), .pair = pair};
  }
  if ((width > 2 || pair) && !(text && label)) {
    throw BadLine(1, "there are ", width,
                  " columns; give the numbers of two with --text-column and --label-column");
  }
  const size_t text_column = text.value_or(1 - label.value_or(1));
  return {text_column, label.value_or(1 - text_column), pair};
}

Cursor first_content(std::string_view text) {
  Cursor start{text};
  for (auto rest = text; !rest.empty() && is_filler({std::string(trim(take_line(rest)))});) {
    start.skip_line();
  }
  return start;
}

/// Such as "Question, where is my card?": a space follows each separator, and some part is longer
/// than a name or ends a sentence.
bool is_sentence(std::string_view line, char separator, const Record& parts) {
  for (size_t at = 0; (at = line.find(separator, at)) != std::string_view::npos;) {
    if (!line.substr(++at).starts_with(' ')) return false;
  }
  return separator != '\t' && parts.size() > 1 && std::ranges::any_of(parts, [](const auto& part) {
           return std::ranges::count(part, ' ') > 2 || part.ends_with('.') || part.ends_with('?') ||
                  part.ends_with('!');
         });
}

/// A line of prose may hold the word "question" between commas. So below the first line, a header
/// needs rows that are as wide as it is.
std::optional<Layout> find_header_of_texts(std::string_view text, const TableOptions& wanted) {
  const Cursor top = first_content(text);
  std::optional<Layout> at_top;
  for (Cursor start = top; !start.rest.empty() && start.line <= max_lines_above_header + 1;
       start.skip_line()) {
    for (const char separator : {',', '\t', ';', '|', no_separator}) {
      const Cursor header{start.rest, start.line, separator};
      Layout layout{.header_line = start.line, .body = header};
      try {
        layout.names = layout.body.take_record();
      } catch (const BadLine&) {
        continue;
      }
      const bool is_alone = separator == no_separator;
      if ((layout.names.size() == 1) != is_alone || !has_text_column(layout.names, wanted))
        continue;
      if (has_label_column(layout.names, wanted)) return layout;
      if (wanted.text.empty() &&
          is_sentence(start.rest.substr(0, start.rest.find('\n')), separator, layout.names)) {
        continue;
      }
      const RowWidths widths = measure_rows(header);
      if (is_alone ? !wanted.text.empty() : widths.agree() && widths.rows > 1) return layout;
      if (start.line == top.line && !at_top) at_top = layout;
      if (is_alone && !at_top && fold_name(layout.names[0]) == "text") {
        throw BadLine(start.line, "this may be a header below a title; pass --text-column ",
                      quote(layout.names[0]), " if it is, and else --plain-text");
      }
    }
  }
  return at_top;
}

/// The fields of the first row, if the lines are rows. Prose has a space after its commas.
std::optional<Record> first_of_rows(Cursor cursor) {
  auto rest = cursor.rest;
  const auto line = take_line(rest);
  for (const char separator : separators) {
    cursor.separator = separator;
    const RowWidths widths = measure_rows(cursor);
    if (widths.first < 2 || !widths.agree()) continue;
    cursor.honours_quotes = false;
    Record fields = Cursor(cursor).take_record();
    const bool is_prose = line.find(std::string{separator, ' '}) != std::string_view::npos;
    const bool is_names = line.find(' ') == std::string_view::npos;
    if (filled_width(fields) > 1 &&
        (separator == '\t' ? !fields[0].empty() : is_names || (!is_prose && widths.rows > 2))) {
      return fields;
    }
  }
  return std::nullopt;
}

Layout numbered_layout(std::string_view text, const TableOptions& options) {
  Layout layout = find_numbered_columns(text, options);
  layout.columns = choose_by_number(layout.width(), options);
  return layout;
}

}  // namespace

Layout find_layout(std::string_view text, const TableOptions& options) {
  if (options.no_header) return numbered_layout(text, options);
  auto of_texts = options.needs_labels() ? std::nullopt : find_header_of_texts(text, options);
  Layout layout = of_texts ? std::move(*of_texts) : find_header(text, options);
  try {
    layout.columns = find_columns(layout.names, options, layout.header_line, "column");
  } catch (const BadLine& error) {
    if (count_roles(layout.names, {.task = options.task}) == 2 || of_texts) throw;
    throw BadLine(error.line, error.what(),
                  ". If the file has no header, pass --no-header with the columns' "
                  "numbers, as in --text-column 1",
                  options.needs_labels() ? " --label-column 2" : "");
  }
  return layout;
}

std::optional<Layout> find_layout_of_texts(std::string_view text, const TableOptions& options) {
  if (options.plain_text) return std::nullopt;
  if (options.no_header || !options.text.empty() || !options.pair.empty() ||
      find_header_of_texts(text, options)) {
    return find_layout(text, options);
  }
  // Below a title too.
  Cursor start = first_content(text);
  for (int titles = 0; titles <= 3 && !start.rest.empty(); ++titles, start.skip_line()) {
    const auto fields = first_of_rows(start);
    if (!fields || (titles > 0 && std::ranges::count(start.rest.substr(0, 1 << 16), '\n') < 3)) {
      continue;
    }
    throw BadLine(start.line, "this looks like a table, and no column is named \"text\" or the ",
                  "like (found ", thaw::detail::quote_list(*fields, 12),
                  "); name it with --text-column, or give its number after --no-header. If the ",
                  "file is plain text, pass --plain-text");
  }
  return std::nullopt;
}

void name_columns(const Layout& layout, Table& table) {
  const auto& [text, label, pair] = layout.columns;
  table.text_column = layout.names[text];
  if (label) table.label_column = layout.names[*label];
  if (pair) table.pair_column = layout.names[*pair];
  for (size_t i = 0; i < layout.width(); ++i) {
    if (!layout.columns.uses(i)) table.other_columns.push_back(layout.names[i]);
  }
}

}  // namespace finetune
