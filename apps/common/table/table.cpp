#include "table/table.h"

#include <algorithm>
#include <utility>

#include "table/byte_source.h"
#include "table/conll.h"
#include "table/encoding.h"
#include "table/json_lines.h"
#include "table/label_names.h"
#include "table/layout.h"
#include "table/likely_task.h"
#include "table/unicode.h"
#include "table/values.h"

namespace finetune {

namespace {

using thaw::detail::with_commas;

constexpr size_t max_file_bytes = size_t{1} << 30;
constexpr int64_t max_lines = 10'000'000;

void check_options(const TableOptions& options) {
  const auto refuse = [&](const char* flag) {
    throw BadLine(0, flag, " does not go with --task ", name_of(options.task));
  };
  const bool is_language = options.task == TaskKind::causal_lm;
  if (!options.pair.empty() && (is_language || options.task == TaskKind::tokens)) {
    refuse("--text-pair-column");
  }
  if (!options.label_names.empty() && (is_language || options.task == TaskKind::regress)) {
    refuse("--label-names");
  }
  if (!options.label.empty() && is_language) refuse("--label-column");
  if (options.plain_text && !is_language) refuse("--plain-text");
}

Table parse_plain_text(std::string& text) {
  if (const size_t zero = text.find('\0'); zero != std::string::npos) {
    throw BadLine(static_cast<size_t>(std::count(text.data(), text.data() + zero, '\n')) + 1,
                  "this line has a zero byte, so the file is not text; if it is UTF-16, pass "
                  "--encoding UTF-16LE");
  }
  Table table{.format = Format::plain_text};
  table.examples.push_back({.text = std::move(text), .line = 1});
  return table;
}

/// It takes `text` only if it succeeds.
Table parse_by_format(std::string& text, const TableOptions& options) {
  if (options.plain_text) return parse_plain_text(text);
  if (is_json(text)) return parse_json_lines(text, options);
  if (options.task == TaskKind::tokens) return parse_conll(text, options);
  if (is_conll(text)) throw BadLine(1, "each line has a word and the tag of an entity");
  if (options.needs_labels() || find_layout_of_texts(text, options)) {
    return parse_delimited(text, options);
  }
  return parse_plain_text(text);
}

Table parse_for_task(std::string& text, const TableOptions& options) try {
  return parse_by_format(text, options);
} catch (const BadLine& error) {
  const std::string_view cause = error.what();
  const auto task = cause.find("--task") < cause.size() ? std::nullopt : likely_task(text, options);
  if (task) throw BadLine(error.line, cause, ". This looks like data for --task ", name_of(*task));
  if (options.task == TaskKind::causal_lm && is_json(text) && first_keys(text).empty()) {
    throw BadLine(error.line, cause, ". If the file is plain text, pass --plain-text");
  }
  throw;
}

void take_values(std::vector<Example>& examples, const TableOptions& options) {
  if (options.task == TaskKind::regress) take_scores(examples);
  if (options.task == TaskKind::multi_label) take_label_lists(examples);
  if (options.task == TaskKind::causal_lm) {
    std::erase_if(examples, [](const Example& each) { return each.text.empty(); });
    if (examples.empty()) throw BadLine(0, "every text is empty");
  }
  apply_label_names(examples, options.label_names);
}

std::string count_of(size_t count, const std::string& noun) {
  return with_commas(static_cast<int64_t>(count)) + " " + noun + (count == 1 ? "" : "s");
}

}  // namespace

DataError::DataError(std::string_view file, size_t line, std::string_view cause)
    : std::runtime_error(thaw::detail::printable(file) +
                         (line > 0 ? ":" + std::to_string(line) : "") + ": " + std::string(cause)) {
}

Table parse_table(std::string bytes, std::string_view file, const TableOptions& options) {
  try {
    check_options(options);
    refuse_other_formats(bytes);
    std::string text = decode_text(std::exchange(bytes, {}), options.encoding);
    if (trim(text).empty()) throw BadLine(0, "the file is empty");
    if (const auto lines = std::ranges::count(text, '\n'); lines > max_lines) {
      throw BadLine(0, "the file has ", with_commas(lines), " lines, and the limit is ",
                    with_commas(max_lines));
    }
    const bool ends_in_line_break = text.ends_with('\n');
    Table table = parse_for_task(text, options);
    take_values(table.examples, options);
    table.file = file;
    table.task = options.task;
    table.ends_in_line_break = ends_in_line_break;
    return table;
  } catch (const BadLine& error) {
    throw DataError(file, error.line, error.what());
  }
}

Table read_table(const std::filesystem::path& file, const TableOptions& options) {
  const auto check_size = [&](uint64_t size) {
    if (size > max_file_bytes) throw BadLine(0, "the file is larger than the limit of 1 GiB");
  };
  const auto source = open_bytes(file);
  std::string bytes;
  try {
    check_size(source->size().value_or(0));
    bytes.reserve(source->size().value_or(0));
    for (std::string more; !(more = source->read()).empty();) check_size((bytes += more).size());
  } catch (const BadLine& error) {
    throw DataError(file.string(), 0, error.what());
  }
  return parse_table(std::move(bytes), file.string(), options);
}

std::string describe_columns(const Table& table) {
  const bool are_words = table.task == TaskKind::tokens && !table.label_column.empty();
  std::string line = (are_words ? "words from " : "texts from ") + quote(table.text_column);
  if (!table.pair_column.empty()) line += " and " + quote(table.pair_column);
  if (!table.label_column.empty()) {
    line += are_words ? ", tags" : table.task == TaskKind::regress ? ", scores" : ", labels";
    line += " from " + quote(table.label_column);
  }
  if (!table.other_columns.empty()) {
    line += "; not using " + thaw::detail::quote_list(table.other_columns, 12);
  }
  if (table.title_lines > 0) {
    line += "; passed over " + count_of(table.title_lines, "line") + " above the header";
  }
  return line;
}

std::string describe(const Table& table) {
  const std::string start = thaw::detail::printable(table.file) + ": ";
  const auto& examples = table.examples;
  if (table.format == Format::plain_text) {
    return start + count_of(examples.front().text.size(), "byte") + " of plain text";
  }
  std::string line =
      start + count_of(examples.size(), table.task == TaskKind::tokens ? "sentence" : "row") +
      "; " + describe_columns(table);
  const auto has_one = [](const Example& each) { return each.labels.size() == 1; };
  const auto has_none = [](const Example& each) { return each.labels.empty(); };
  const auto has_number = [](const Example& each) { return as_number(each.labels[0]).has_value(); };
  if (table.task == TaskKind::multi_label && std::ranges::all_of(examples, has_one)) {
    line += ". Every row has one label, so --task classify may suit it better";
  } else if (table.task == TaskKind::multi_label && std::ranges::any_of(examples, has_none)) {
    line += "; no label in " +
            count_of(static_cast<size_t>(std::ranges::count_if(examples, has_none)), "row");
  } else if (table.task == TaskKind::tokens && std::ranges::all_of(examples, has_number)) {
    line += ". The tags are numbers; to find and score entities, name them with --label-names";
  }
  return line;
}

}  // namespace finetune
