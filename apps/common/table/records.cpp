#include "table/records.h"

#include <algorithm>

#include "table/unicode.h"

namespace finetune {

Record Cursor::take_record() {
  constexpr size_t max_columns = 16384;
  Record fields{take_field()};
  while (consume(separator)) {
    if (fields.size() == max_columns) {
      throw BadLine(line, "there are more than ", max_columns, " columns");
    }
    fields.push_back(take_field());
  }
  if (consume('\n')) ++line;
  return fields;
}

void Cursor::skip_line() {
  rest.remove_prefix(std::min(rest.find('\n'), rest.size()));
  if (consume('\n')) ++line;
}

bool Cursor::consume(char c) {
  const bool found = rest.starts_with(c);
  if (found) rest.remove_prefix(1);
  return found;
}

void Cursor::skip_spaces() {
  while (!at_field_end() && (rest[0] == ' ' || rest[0] == '\t')) rest.remove_prefix(1);
}

std::string Cursor::take_field() {
  skip_spaces();
  if (honours_quotes && consume('"')) return take_quoted_field();
  const auto start = rest;
  while (!at_field_end()) rest.remove_prefix(1);
  return std::string(trim(start.substr(0, start.size() - rest.size())));
}

std::string Cursor::take_quoted_field() {
  const size_t opening_line = line;
  std::string field;
  while (true) {
    const size_t quote = rest.find('"');
    if (quote == std::string_view::npos) throw OpenQuote(opening_line);
    field += rest.substr(0, quote);
    rest.remove_prefix(quote + 1);
    if (!consume('"')) break;
    field += '"';
  }
  line += static_cast<size_t>(std::ranges::count(field, '\n'));
  skip_spaces();
  if (at_field_end()) return trims_quoted ? std::string(trim(field)) : field;
  if (line > opening_line) {
    throw BadLine(opening_line, "a quote is never closed, or the quote on line ", line,
                  " should be doubled (\"\")");
  }
  throw BadLine(line, "text follows a closing quote; a quote inside quotes is written as \"\"");
}

size_t filled_width(const Record& fields) {
  size_t width = fields.size();
  while (width > 0 && fields[width - 1].empty()) --width;
  return width;
}

bool is_filler(const Record& fields) {
  return filled_width(fields) == 0 ||
         (fields.size() == 1 && fields[0].starts_with("```") && fields[0].size() <= 6);
}

}  // namespace finetune
