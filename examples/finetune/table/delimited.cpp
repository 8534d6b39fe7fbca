// CSV and TSV.
#include <algorithm>
#include <optional>

#include "table/columns.h"
#include "table/formats.h"
#include "table/unicode.h"

namespace finetune {

namespace {

constexpr std::string_view separators = ",\t;|";
constexpr size_t max_lines_above_header = 50;
constexpr size_t max_columns = 16384;

using Record = std::vector<std::string>;

/// A position in the text, and the dialect in which records are taken from there.
struct Cursor {
  std::string_view rest;
  size_t line = 1;
  char separator = ',';
  bool honours_quotes = true;

  Record take_record() {
    Record fields{take_field()};
    while (consume(separator)) {
      if (fields.size() == max_columns) {
        throw BadLine(line, "there are more than " + std::to_string(max_columns) + " columns");
      }
      fields.push_back(take_field());
    }
    if (consume('\n')) ++line;
    return fields;
  }

  void skip_line() {
    rest.remove_prefix(std::min(rest.find('\n'), rest.size()));
    if (consume('\n')) ++line;
  }

 private:
  bool consume(char c) {
    const bool found = rest.starts_with(c);
    if (found) rest.remove_prefix(1);
    return found;
  }

  bool at_field_end() const { return rest.empty() || rest[0] == separator || rest[0] == '\n'; }

  void skip_spaces() {
    while (!at_field_end() && (rest[0] == ' ' || rest[0] == '\t')) rest.remove_prefix(1);
  }

  std::string take_field() {
    skip_spaces();
    if (honours_quotes && consume('"')) return take_quoted_field();
    const auto start = rest;
    while (!at_field_end()) rest.remove_prefix(1);
    return std::string(trim(start.substr(0, start.size() - rest.size())));
  }

  std::string take_quoted_field() {
    const size_t opening_line = line;
    std::string field;
    while (true) {
      const size_t quote = rest.find('"');
      if (quote == std::string_view::npos) throw BadLine(opening_line, "a quote is never closed");
      field += rest.substr(0, quote);
      rest.remove_prefix(quote + 1);
      if (!consume('"')) break;
      field += '"';
    }
    line += static_cast<size_t>(std::ranges::count(field, '\n'));
    skip_spaces();
    if (at_field_end()) return std::string(trim(field));
    if (line > opening_line) {
      throw BadLine(opening_line, "a quote is never closed, or the quote on line " +
                                      std::to_string(line) + " should be doubled (\"\")");
    }
    throw BadLine(line, "text follows a closing quote; a quote inside quotes is written as \"\"");
  }
};

/// The number of fields up to the last one that has content.
size_t filled_width(const Record& fields) {
  size_t width = fields.size();
  while (width > 0 && fields[width - 1].empty()) --width;
  return width;
}

struct Header {
  Record names;
  size_t line = 0;
  Cursor body;
};

/// The first line that names both columns, under any separator. Failing that, the line most like a
/// header, for the error to point at.
Header find_header(std::string_view text, const ColumnNames& wanted) {
  std::optional<Header> best;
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
        best = Header{std::move(names), start.line, cursor};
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

/// Whether a row names both of the header's columns, and one of them in another place.
bool is_reordered_header(const Record& fields, const Header& header, Columns columns) {
  const auto place_of = [&](size_t column) {
    const auto wanted = fold_name(header.names[column]);
    for (size_t i = 0; i < fields.size(); ++i) {
      auto name = fold_name(fields[i]);
      std::erase(name, '"');  // A TSV is also read with its quotes left in.
      if (name == wanted) return i;
    }
    return fields.size();
  };
  const size_t label = place_of(columns.label);
  if (label == fields.size()) return false;
  const size_t text = place_of(columns.text);
  return text < fields.size() && (text != columns.text || label != columns.label);
}

std::vector<Example> read_rows(const Header& header, Columns columns, bool honour_quotes) {
  const size_t named = filled_width(header.names);
  const size_t needed = std::max(columns.text, columns.label) + 1;
  std::vector<Example> examples;
  Cursor cursor = header.body;
  cursor.honours_quotes = honour_quotes;
  while (!cursor.rest.empty()) {
    const size_t line = cursor.line;
    const auto fields = cursor.take_record();
    // The header comes again where files were joined, and a fence ends a table pasted from a page.
    if (filled_width(fields) == 0 || fields == header.names || fields == Record{"```"}) continue;
    if (is_reordered_header(fields, header, columns)) {
      throw BadLine(line, "the header of line " + std::to_string(header.line) +
                              " comes again in another order; give joined files the same columns");
    }

    // An unquoted separator pushes the last column out. Where that column may be empty, only the
    // row's length gives it away.
    const bool overflows =
        filled_width(fields) > named || (named > needed && fields.size() > header.names.size());
    if (overflows || fields.size() < needed) {
      throw BadLine(line, "this row has " + std::to_string(fields.size()) +
                              (fields.size() == 1 ? " field" : " fields") + " and the header has " +
                              std::to_string(named) +
                              "; a text with a separator or a line break needs quotes around it");
    }
    examples.push_back(make_example(fields[columns.text], fields[columns.label], line));
  }
  if (examples.empty()) throw BadLine(header.line, "there are no rows below the header");
  return examples;
}

/// Spreadsheets quote a TSV as they do a CSV, while most scripts write it with no quoting at all.
/// The second reading is taken where it gives whole rows and the first fails or runs rows together.
std::vector<Example> read_tab_separated_rows(const Header& header, Columns columns) {
  std::vector<Example> literal;
  try {
    literal = read_rows(header, columns, false);
  } catch (const BadLine&) {
    return read_rows(header, columns, true);
  }
  try {
    auto unquoted = read_rows(header, columns, true);
    return unquoted.size() < literal.size() ? literal : unquoted;
  } catch (const BadLine&) {
    return literal;
  }
}

}  // namespace

std::vector<Example> parse_delimited(std::string_view text, const ColumnNames& columns) {
  const auto header = find_header(text, columns);
  const auto found = find_columns(header.names, columns, header.line, "column");
  return header.body.separator == '\t' ? read_tab_separated_rows(header, found)
                                       : read_rows(header, found, true);
}

}  // namespace finetune
