// The target for the readers of data files: whole, for each task, and as a stream.
#include "table/table.h"

#include <cmath>

#include <nlohmann/json.hpp>

#include "fuzz/targets.h"
#include "table/labels.h"
#include "table/row_stream.h"

namespace thaw::fuzz {
namespace {

std::string as_json_lines(const std::vector<finetune::Example>& examples) {
  std::string lines;
  for (const auto& example : examples) {
    // dump() throws on text that is not UTF-8.
    lines += nlohmann::json{{"text", example.text}, {"label", example.label}}.dump() + "\n";
  }
  return lines;
}

/// The ways on from there may refuse too, but do nothing worse.
bool fits_task(std::string_view bytes, const finetune::TableOptions& options) try {
  using enum finetune::TaskKind;
  const auto table = finetune::parse_table(std::string(bytes), "input", options);
  require(!table.examples.empty() && !describe(table).empty(), "there is an example");
  if (options.task == regress || options.task == causal_lm) {
    for (const auto& example : table.examples) {
      require(!example.text.empty() && std::isfinite(static_cast<float>(example.score)),
              "each example has a text, and a finite score");
    }
    return true;
  }
  const finetune::Classes classes(table);
  for (const auto& example : table.examples) {
    for (const auto& label :
         options.task == classify ? std::vector{example.label} : example.labels) {
      require(classes.find(label).has_value(), "each label has a class");
    }
    require(options.task != tokens || example.words.size() == example.labels.size(),
            "each word has a tag");
    require(options.pair.empty() == example.pair.empty(), "a pair has its second text");
  }
  return true;
} catch (const finetune::DataError&) {
  return false;
}

/// A pipe that is never ready, and gives a few bytes at a time.
struct Trickle : finetune::ByteSource {
  Trickle(std::string_view rest, size_t step) : rest(rest), step(step) {}

  std::string read() override {
    std::string piece(rest.substr(0, step));
    rest.remove_prefix(piece.size());
    return piece;
  }
  bool is_ready(std::chrono::milliseconds) override { return false; }

  std::string_view rest;
  size_t step;
};

bool streams(std::string_view bytes, const finetune::TableOptions& options, size_t step) try {
  finetune::RowStream stream(std::make_unique<Trickle>(bytes, step), "input", options);
  size_t previous_line = 0;
  for (auto rows = stream.take(2, 100); !rows.empty(); rows = stream.take(2, 100)) {
    for (const auto& row : rows) {
      require(std::exchange(previous_line, row.line) < row.line, "streamed lines are in order");
      nlohmann::json{row.text, row.pair, row.words}.dump();
    }
  }
  return !stream.describe().empty();
} catch (const finetune::DataError&) {
  return false;
}

bool run_table(std::string_view bytes) {
  bool fits_any = fits_task(bytes, {.pair = "text_pair"});
  for (const auto name : finetune::task_names) {
    for (const bool no_header : {false, true}) {
      const finetune::TableOptions options{.no_header = no_header,
                                           .task = finetune::task_named(name).value()};
      // Any text is a language model's.
      fits_any |= fits_task(bytes, options) && name != "causal-lm";
      if (name == "classify" || name == "tokens") streams(bytes, options, no_header ? 1 << 16 : 7);
    }
  }
  std::vector<finetune::Example> examples;
  try {
    examples = finetune::parse_table(std::string(bytes), "input").examples;
  } catch (const finetune::DataError&) {
    return fits_any;
  }
  require(!examples.empty(), "there is an example");
  size_t previous_line = 0;
  for (const auto& example : examples) {
    require(!example.label.empty(), "each example has a label");
    require(example.line > 0 && example.line >= previous_line, "lines are in order");
    previous_line = example.line;
  }
  const std::string lines = as_json_lines(examples);
  require(as_json_lines(finetune::parse_table(lines, "rewritten").examples) == lines,
          "examples read back as they were written");
  return true;
}

std::vector<std::string> table_seeds() {
  std::string utf16 = "\xFF\xFE";
  for (const char c : std::string_view("text\tlabel\r\nhello\tgreeting\r\n")) utf16 += {c, '\0'};
  return {"text,label\nhello,greeting\n\"a, \"\"b\"\"\nc\",other\n",
          "\xEF\xBB\xBFMy data\r\n\r\nLabel;Id;Text\r\ncafe\xCC\x81;1;sch\xC3\xB6n\r\n;;\r\n",
          "sentence\tcategory\nit is 5\" long\tsize\n",
          "{\"text\": \"a\\u00e9\\n\", \"label\": 1}\n\n{\"label\": true, \"text\": \"b\"}\n",
          "text;score\na;1,5\nc;-2\n",
          "text,text_pair,label\na,b,x\nc,d,y\n",
          "text\tlabels\na\tx,y\nb\t['x' 'z']\nc\t[\"\\u00e9\"]\nd\t\n",
          "-DOCSTART- -X- O\n\n# id = 1\n#a NN B-x\n\"\"\"\" NN I-x\n\t\nb NN O\n",
          "{\"tokens\": [\"a\", 1], \"ner_tags\": [\"B-x\", \"O\"], \"x\": [[NaN]]}\n",
          utf16};
}

}  // namespace

const Target table{run_table, table_seeds};

}  // namespace thaw::fuzz
