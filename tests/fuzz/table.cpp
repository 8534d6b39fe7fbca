// The target for thaw-finetune's reader of CSV, TSV and JSON Lines.
#include "table/table.h"

#include <nlohmann/json.hpp>

#include "fuzz/targets.h"
#include "table/labels.h"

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
bool has_classes(std::string_view bytes, bool no_header) try {
  const auto table = finetune::parse_table(std::string(bytes), "input", {.no_header = no_header});
  const finetune::Classes classes(table);
  for (const auto& example : table.examples) {
    require(classes.find(example.label).has_value(), "each label has a class");
  }
  return true;
} catch (const finetune::DataError&) {
  return false;
}

bool run_table(std::string_view bytes) {
  for (const bool no_header : {false, true}) has_classes(bytes, no_header);
  std::vector<finetune::Example> examples;
  try {
    examples = finetune::parse_table(std::string(bytes), "input").examples;
  } catch (const finetune::DataError&) {
    return false;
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
          utf16};
}

}  // namespace

const Target table{run_table, table_seeds};

}  // namespace thaw::fuzz
