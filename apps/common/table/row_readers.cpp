#include "table/row_readers.h"

#include <algorithm>

#include "table/conll.h"
#include "table/json_lines.h"
#include "table/rows.h"
#include "table/unicode.h"

namespace finetune {

namespace {

/// A format in which no line needs a look at the next.
class LineReader : public RowReader {
 public:
  std::optional<Example> take(Cursor& lines, bool are_last) final {
    while (!lines.rest.empty()) {
      const size_t line = lines.line++;
      if (auto example = read(take_line(lines.rest), line)) return example;
    }
    return are_last ? read("", lines.line) : std::nullopt;
  }

 private:
  virtual std::optional<Example> read(std::string_view source, size_t line) = 0;
};

class PlainLineReader final : public LineReader {
  std::optional<Example> read(std::string_view source, size_t line) override {
    check_row_size(source.size(), line);
    if (trim(source).empty()) return std::nullopt;
    return Example{.text = std::string(source), .line = line};
  }
  void describe(Table& table) const override { table.format = Format::plain_text; }
};

template <class Lines, Format format>
class ReaderOf final : public LineReader {
 public:
  explicit ReaderOf(const TableOptions& options) : lines_(options) {}

 private:
  std::optional<Example> read(std::string_view source, size_t line) override {
    return lines_.read(source, line);
  }
  void describe(Table& table) const override {
    table.format = format;
    lines_.name_columns(table);
  }

  Lines lines_;
};

class RecordReader final : public RowReader {
 public:
  RecordReader(Layout layout, std::string_view head, TableOptions options)
      : layout_(std::move(layout)), options_(std::move(options)), recogniser_(layout_) {
    // The first rows show whether the file uses quotes, and what its other rows look like.
    try {
      for (Cursor lines = layout_.body; const auto fields = take_fields(lines, false);) {
        if (fits(*fields) && *fields != layout_.names) recogniser_.learn(*fields);
      }
    } catch (const BadLine&) {  // NOLINT(bugprone-empty-catch): it comes again in its turn.
    }
    title_lines_ = recogniser_.count_title_lines(head);
    layout_.body.rest = {};
  }

  std::optional<Example> take(Cursor& lines, bool are_last) override {
    while (lines.line < layout_.body.line && !lines.rest.empty()) lines.skip_line();
    lines.separator = layout_.body.separator;
    lines.trims_quoted = false;
    while (true) {
      Cursor record = lines;
      const auto fields = take_fields(lines, are_last);
      if (!fields) return std::nullopt;
      auto example = example_of_row(*fields, layout_, record.line, options_);
      if (!example) continue;
      recogniser_.learn(*fields);
      record.rest.remove_suffix(lines.rest.size());
      if (lines.line > record.line + 1) recogniser_.check_swallows_no_rows(record);
      return example;
    }
  }

  void describe(Table& table) const override {
    name_columns(layout_, table);
    table.title_lines = title_lines_;
  }

 private:
  bool fits(const Record& fields) const {
    return fields.size() >= layout_.width() && filled_width(fields) <= layout_.width();
  }

  /// Whether the file may lack quoting, and its next lines are rows if it does.
  bool are_bare_rows(Cursor lines, size_t count) const {
    if (!layout_.may_lack_quoting()) return false;
    for (lines.honours_quotes = false; count > 0; --count) {
      if (lines.rest.empty()) return false;
      const Record fields = lines.take_record();
      if (!fits(fields) && !is_filler(fields)) return false;
    }
    return true;
  }

  /// Quotes count until a row shows that they are part of the texts.
  std::optional<Record> take_fields(Cursor& lines, bool are_last) {
    constexpr size_t longest_open_quote = size_t{1} << 20;
    if (lines.rest.empty()) return std::nullopt;
    const bool has_columns = layout_.width() > 1;
    if (uses_quotes_) {
      try {
        Cursor quoted = lines;
        Record fields = quoted.take_record();
        const size_t count = std::max<size_t>(quoted.line - lines.line, 1);
        if ((fits(fields) && count == 1) || is_filler(fields) || !has_columns ||
            !are_bare_rows(lines, count)) {
          lines = quoted;
          return fields;
        }
      } catch (const OpenQuote&) {
        const bool may_close =
            !are_last && !(has_columns && are_bare_rows(lines, 2)) &&
            (lines.rest.size() <= longest_open_quote || !are_bare_rows(lines, 1));
        if (may_close) return std::nullopt;
        if (!are_bare_rows(lines, 1)) throw;
      } catch (const BadLine&) {
        if (!are_bare_rows(lines, 1)) throw;
      }
    }
    uses_quotes_ = lines.honours_quotes = false;
    return lines.take_record();
  }

  Layout layout_;
  TableOptions options_;
  RowRecogniser recogniser_;
  size_t title_lines_ = 0;
  bool uses_quotes_ = true;
};

bool is_column_number(const std::string& name) {
  return !name.empty() && name.find_first_not_of("0123456789") == std::string::npos;
}

bool has_words(std::string_view head, const TableOptions& options, const TrainedOn& trained) {
  if (options.task != TaskKind::tokens) return false;
  if (is_column_number(options.text) && !options.no_header) return true;
  // A sentence may end in a part of speech, such as ".", or in "E-mail", but has no tab before it.
  const bool has_tabs = head.find('\t') != std::string_view::npos;
  bool is_sure = has_tabs || head.find("-DOCSTART-") != std::string_view::npos;
  const bool are_tagged = has_tagged_words(head, [&](std::string_view tag) {
    const bool is_known = std::ranges::find(trained.labels, tag) != trained.labels.end();
    is_sure = is_sure || tag == "O" || (is_known && is_entity_tag(tag));
    return tag == "O" || is_entity_tag(tag) || (has_tabs && is_known);
  });
  return are_tagged && is_sure;
}

std::unique_ptr<RowReader> reader_for(std::string_view head, const TableOptions& options) {
  if (is_json(head)) {
    // What is no object at all is for the reader to refuse, with its line.
    const auto keys = first_keys(head);
    const auto line = std::ranges::count(head.substr(0, head.find('{')), '\n') + 1;
    if (!keys.empty()) find_columns(keys, options, static_cast<size_t>(line), "key");
    return std::make_unique<ReaderOf<JsonLines, Format::json_lines>>(options);
  }
  auto layout = find_layout_of_texts(head, options);
  if (!layout) return std::make_unique<PlainLineReader>();
  return std::make_unique<RecordReader>(std::move(*layout), head, options);
}

/// The columns to try, in order: those of the training file, and then the usual ones. Flags win.
std::vector<TableOptions> choices_of_columns(const TableOptions& options,
                                             const TrainedOn& trained) {
  const auto fits = [&](const std::string& name) {
    return !name.empty() && is_column_number(name) == options.no_header;
  };
  TableOptions as_trained = options, usual = options;
  if (options.text.empty() && fits(trained.text_column)) as_trained.text = trained.text_column;
  if (!options.pair.empty() || trained.pair_column.empty()) return {as_trained, usual};
  usual.pair = options.no_header ? "2" : "text_pair";
  as_trained.pair = fits(trained.pair_column) ? trained.pair_column : usual.pair;
  return {as_trained, usual};
}

}  // namespace

std::unique_ptr<RowReader> choose_reader(std::string_view head, const TableOptions& options,
                                         const TrainedOn& trained) {
  const bool needs_pair = !trained.pair_column.empty() && options.pair.empty();
  if (options.plain_text && needs_pair) {
    throw BadLine(0, "the model was trained on pairs of texts, and --plain-text gives one");
  }
  if (options.plain_text) return std::make_unique<PlainLineReader>();
  if (!is_json(head) && has_words(head, options, trained)) {
    return std::make_unique<ReaderOf<ConllLines, Format::conll>>(options);
  }
  const auto choices = choices_of_columns(options, trained);
  try {
    return reader_for(head, choices[0]);
  } catch (const BadLine& first_error) {
    try {
      return reader_for(head, choices[1]);
    } catch (const BadLine&) {
      if (!needs_pair) throw;
    }
    throw BadLine(first_error.line, "the model was trained on pairs of texts; name their columns ",
                  "with --text-column and --text-pair-column: ", first_error.what());
  }
}

}  // namespace finetune
