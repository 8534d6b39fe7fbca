#include "table/table.h"

#include <random>
#include <set>

#include "support/testing.h"

using namespace std::string_literals;
using namespace thaw::testing;

namespace {

using Rows = std::vector<std::pair<std::string, std::string>>;

Rows rows(std::string_view bytes, const finetune::TableOptions& options = {}) {
  Rows result;
  const auto table = finetune::parse_table(std::string(bytes), "data", options);
  for (const auto& example : table.examples) {
    result.emplace_back(example.text, example.label);
  }
  return result;
}

template <class Unit>
std::string to_bytes(std::basic_string_view<Unit> text, bool big_endian) {
  std::string bytes;
  for (const Unit unit : text) {
    for (size_t i = 0; i < sizeof(Unit); ++i) {
      bytes += static_cast<char>(unit >> 8 * (big_endian ? sizeof(Unit) - 1 - i : i));
    }
  }
  return bytes;
}

}  // namespace

TEST_CASE("a table reads the same however it was saved") {
  const std::string saved = GENERATE(
      "text,label\nhi there,a\nbye,b\n", "text,label\r\nhi there,a\r\nbye,b",
      "text,label\rhi there,a\rbye,b\r", "\xEF\xBB\xBFtext,label\nhi there,a\nbye,b\n",
      "text;label\nhi there;a\nbye;b\n", "text\tlabel\nhi there\ta\nbye\tb\n",
      "text|label\nhi there|a\nbye|b\n", "sep=;\ntext;label\nhi there;a\nbye;b\n",
      "\"text\", \"label\"\n\"hi there\", \"a\" \n\"bye\", \"b\"\n",
      "LABEL ,Text\na,hi there\nb,bye\n", ",Intent,Utterance,notes\n0,a,hi there,x\n1,b,bye,\n",
      "\n\ntext,label\n\nhi there,a\n  \n,\nbye,b\n,\n\n", "text,label,\nhi there,a,\nbye,b,\n",
      "\"Best\" greetings, by label\n# 2 rows\n\ntext;label\nhi there;a\nbye;b\n",
      "Greetings, March 2024\ntext,label\nhi there,a\nText,Label\nbye,b\n",
      R"({"text": "hi there", "label": "a", "score": NaN, "more": [-Infinity, "\"NaN"]})"
      "\n{\"text\": \"bye\", \"label\": \"b\"}",
      "```csv\ntext,label\nhi there,a\nbye,b\n```\n",
      "// two\n{\"text\": \"hi there\", \"label\": \"a\"}\n{\"text\": \"bye\", \"label\": \"b\"}",
      "[draft] Text\ntext,label\nhi there,a\n\xEF\xBB\xBFtext,label\nbye,b\n",
      "{\"text\": \"hi there\", \"label\": \"a\"}\n\n{\"Label\": \"b\", \"x\": [], \"text\": "
      "\"bye\"}");
  CAPTURE(saved);
  CHECK(rows(saved) == Rows{{"hi there", "a"}, {"bye", "b"}});
}

TEST_CASE("UTF-16 and UTF-32 are read in either byte order") {
  const bool big_endian = GENERATE(false, true);
  const Rows expected{{"schön 😀", "好"}};
  CHECK(rows(to_bytes<char16_t>(u"\uFEFFtext\tlabel\r\nschön 😀\t好\r\n", big_endian)) == expected);
  CHECK(rows(to_bytes<char16_t>(u"text,label\nschön 😀,好", big_endian)) == expected);
  CHECK(rows(to_bytes<char32_t>(U"\uFEFFtext,label\nschön 😀,好", big_endian)) == expected);
  CHECK_FAILS(rows(to_bytes<char16_t>(u"text,label\na,b", big_endian) + "x"),
              "data:2: this line is not valid UTF-16");
}

TEST_CASE("quotes hold separators, line ends and quotes, and lines are still counted") {
  const std::string bytes = "text,label\r\n\"a,\r\n\"\"b\"\"\",x\r\n5\" disk,y";
  CHECK(rows(bytes) == Rows{{"a,\n\"b\"", "x"}, {"5\" disk", "y"}});
  CHECK(finetune::parse_table(bytes, "data").examples.back().line == 4);
}

TEST_CASE("a TSV may be quoted or not") {
  CHECK(rows("text\tlabel\n\"a \"\"b\"\"\"\tx\n") == Rows{{"a \"b\"", "x"}});
  CHECK(rows("text\tlabel\n\"a\nb\"\tx\n") == Rows{{"a\nb", "x"}});
  CHECK(rows("text\tlabel\n\"Hi\" I said\tx\n") == Rows{{"\"Hi\" I said", "x"}});
  CHECK(rows("text\tlabel\n\"open\tx\nclose\"\ty\n") == Rows{{"\"open", "x"}, {"close\"", "y"}});
}

TEST_CASE("labels have one spelling") {
  CHECK(rows("text,label\na,cafe\u0301\u00A0\n") == Rows{{"a", "caf\u00E9"}});
  CHECK(rows("{\"text\":\"a\",\"label\":1}\n{\"text\":\"b\",\"label\":1.0}\n"
             "{\"text\":7,\"label\":true}") == Rows{{"a", "1"}, {"b", "1"}, {"7", "true"}});
}

TEST_CASE("what lies inside other members of a JSON line is passed over") {
  const std::string deep = std::string(1'000'000, '[') + std::string(1'000'000, ']');
  CHECK(rows(R"({"text": "a", "x": {"label": 1, "label": )" + deep + R"(}, "label": "b"})") ==
        Rows{{"a", "b"}});
}

TEST_CASE("flags choose the columns") {
  CHECK(rows("Frage Text,Thema\nq,t\n", {"frage_text", "THEMA"}) == Rows{{"q", "t"}});
  CHECK(rows("text,label,topic\nq,l,t\n", {.label = "topic"}) == Rows{{"q", "t"}});
  CHECK(rows("text,review\nq,good\n", {.label = "review"}) == Rows{{"q", "good"}});
  CHECK(rows("text,Text,label\na,b,l\n", {.text = "Text"}) == Rows{{"b", "l"}});
  CHECK_FAILS(rows("text,label\na,b\n", {.text = "body"}), "data:1: no column is named \"body\"");
  CHECK_FAILS(rows("text,label\na,b\n", {"text", "text"}), "both the text and the label");
  CHECK_FAILS(rows("text,label\na,b\n", {.text = "label"}), "\"label\" cannot be both");
}

TEST_CASE("a flag names the encoding") {
  CHECK(rows("text,label\r\ncaf\xE9 \x80,a\r\n", {.encoding = "windows-1252"}) ==
        Rows{{"café €", "a"}});
  CHECK(rows("text,label\n\x82\xA0,a\n", {.encoding = "Shift_JIS"}) == Rows{{"あ", "a"}});
  CHECK(rows("text,label\ncafé,a\n", {.encoding = "windows-1252"}) == Rows{{"café", "a"}});
}

TEST_CASE("without a header, columns go by number") {
  const finetune::TableOptions plain{.no_header = true};
  const Rows expected{{"hi, there", "a"}, {"bye, now", "a"}};
  CHECK(rows("\"hi, there\",a\n\"bye, now\",a\n", plain) == expected);
  CHECK(rows("hi, there\ta\nbye, now\ta\n", plain) == expected);
  CHECK(rows("a\t1\thi, there\na\t2\tbye, now\n", {"3", "1", true}) == expected);
  CHECK(rows("a;hi, there\na;bye\n", {.text = "2", .no_header = true}).back().first == "bye");
  CHECK_FAILS(rows("a,hi\na,bye\n", plain), "--text-column 2 --label-column 1");
  CHECK_FAILS(rows("1,hi,a\n", plain), "there are 3 columns");
  CHECK_FAILS(rows("hi, there;a\n", plain), "the separator could be");
  CHECK_FAILS(rows("text,label\nhi,a\n", plain), "this is a header");
  CHECK_FAILS(rows("hi,a\n", {.text = "0", .no_header = true}), "a number from 1 to 2");
  CHECK_FAILS(rows("hi,a\nbye\n", plain), "data:2: this row has 1 field");
}

TEST_CASE("a table says what is used and what is left") {
  CHECK(describe(
            finetune::parse_table("Title\nid,text,text_pair,label\n1,a,b,c\n", "data", {"text"})) ==
        R"(data: 1 row; texts from "text", labels from "label"; not using "id", "text_pair"; )"
        "passed over 1 line above the header");
}

TEST_CASE("too many lines are refused before any is parsed") {
  const size_t lines = 10'000'001;
  CHECK_FAILS(rows("\"" + std::string(lines, '\n')), "the limit is 10,000,000");
}

TEST_CASE("a broken or ambiguous file is refused with its line and cause") {
  const auto [bytes, message] = GENERATE(table<std::string, std::string>({
      {" \n", "data: the file is empty"},
      {"title\ntext,label\n", "data:2: there are no rows"},
      {"hello,greeting\nbye,farewell\n", "data:1: no column is named \"text\""},
      {"title\ntext;kind\na;b\n",
       "data:2: no column is named \"label\" or the like (found \"text\", \"kind\")"},
      {"text,label,class\na,b,c\n", "data:1: the label could be in column \"label\" or \"class\""},
      {"text,label\na,b\nwell, yes,c\n", "data:3: this row has 3 fields and the header has 2"},
      {"text,label,notes\na,b,\nwell, yes,c,\n", "data:3: this row has 4 fields"},
      {"text,label,notes\nwell, yes,c,\na,b,\n", "data:2: this row has 4 fields"},
      {"text,label\na,b\nlabel,text\nb,c\n", "data:3: the header of line 1 comes again in another"},
      {"text\tlabel\na\tb\n\"Label\"\t\"Text\"\nb\tc\n",
       "data:3: the header of line 1 comes again"},
      {"hello,greeting\nbye,farewell\n", "pass --no-header"},
      {"x,a\ntext,label\ny,a\nz,b\n", "data:1: this looks like a row, but the header is below it"},
      {"a,x\na,y\nlabel,text\nm,z\n", "data:2: this looks like a row"},
      {"label,text,source\na,first half\nsecond half,web\n", "data:2: this row has 2 fields"},
      {"text,label\nfirst,a\n\"hello there,a\nsecond,b\nthird,a\nit is 5\",b\n",
       "data:3: the quote here joins 4 lines"},
      {"label,text\nb,first\na,\"hello\nb,it is 5\"\n", "data:3: the quote here joins 2 lines"},
      {"text,text_pair,label\na,b,c\n", "look like a pair of texts"},
      {R"({"question": "a", "answer": "b", "label": 1})", "look like a pair of texts"},
      {R"({"text": "a", "label": 1, "label": 2})", "data:1: the key \"label\" comes twice"},
      {R"({"text": "a", "label": 100000000000000000001})", "too large to read exactly"},
      {R"({"text": "a", "label": NaN})", "data:1: \"label\" is null or NaN"},
      {"text,label\ncaf\xE9,c\n", "--encoding"},
      {"text,label\na\n", "data:2: this row has 1 field"},
      {"text,label\n\"a,b\nc,d\n", "data:2: a quote is never closed"},
      {"text,label\n\"a,b\n\"c\",d\n", "data:2: a quote is never closed, or the quote on line 3"},
      {"text,label\n\"a\" b,c\n", "data:2: text follows a closing quote"},
      {"text,label\n,b\n", "data:2: the text is empty"},
      {"text,label\na, \n", "data:2: the label is empty"},
      {"text,label\na,b\ncaf\xE9,c\n", "data:3: this line is not valid UTF-8"},
      {"\x1B[2J,label\na,b\n", "\"\\x1b[2J\""},
      {"PK\x03\x04...", "data: this is a spreadsheet"},
      {"[\n{\"text\": \"a\", \"label\": \"b\"}]", "data:1: this is one JSON array"},
      {"{\"text\": \"a\", \"label\": 1}\n{\"text\": \"a\"",
       "data:2: this line is not a whole JSON"},
      {"{\"text\": \"a\", \"label\": 1}\n{\"text\": \"a\", \"class\": 1}",
       "data:2: no key is named \"label\""},
      {"{\"text\": \"a\", \"label\": 1}\n3", "data:2: this line is not a JSON object"},
      {R"({"text": null, "label": 1})", "data:1: \"text\" is null"},
      {R"({"text": "a", "label": [1, 2]})", "data:1: \"label\" is an array"},
      {R"({"text": "a", "label": -Infinity})", "data:1: \"label\" is null or NaN"},
      {R"({"text": "a", "label": 1,})", "it goes wrong at byte 26"},
      {R"({"text": "a", "label": 2e308})", "data:1: a number is too large"},
      {R"({"text": "a", "label": 1e999})", "data:1: a number is too large"},
  }));
  CHECK_FAILS(rows(bytes), message);
}

TEST_CASE("a file that cannot be read is named") {
  const TempDir folder;
  CHECK_FAILS(finetune::read_table(folder / "gone.csv"), "gone.csv: No such file");
  CHECK_FAILS(finetune::read_table(folder.path()), "is a folder");
  std::filesystem::resize_file(folder.write("sparse.csv", ""), (size_t{1} << 30) + 1);
  CHECK_FAILS(finetune::read_table(folder / "sparse.csv"), "limit of 1 GiB");
}

TEST_CASE("any quoted text comes back as it was written") {
  std::mt19937 random(1);
  const std::vector<std::string> pieces{"a", " ", ",", ";", "\t", "|", "\"", "\n", "é", "\0"s, "#"};
  for (int observed = 0; observed < 300; ++observed) {
    const char separator = ",;|"[observed % 3];
    std::string bytes = "text"s + separator + "label\n";
    Rows expected;
    for (int row = 0; row < 4; ++row) {
      std::string text = "<";
      for (auto count = random() % 12; count > 0; --count) text += pieces[random() % pieces.size()];
      text += '>';
      expected.emplace_back(text, "x");
      std::ostringstream line;
      line << std::quoted(text, '"', '"') << separator << "x\n";
      bytes += line.str();
    }
    REQUIRE(rows(bytes) == expected);
  }
}

TEST_CASE("public data sets are read whole", "[data]") {
  const auto [name, size, classes] = GENERATE(table<std::string, size_t, size_t>({
      {"banking77/train.csv", 10003, 77},
      {"banking77/test.csv", 3080, 77},
      {"afrisenti-swahili/train.tsv", 1810, 3},
      {"afrisenti-swahili/test.tsv", 748, 3},
      {"sib200/deu_Latn.tsv", 204, 7},
      {"sib200/rus_Cyrl.tsv", 204, 7},
      {"sib200/tha_Thai.tsv", 204, 7},
      {"sib200/zho_Hans.tsv", 204, 7},
  }));
  const auto examples = finetune::read_table(data_file(name)).examples;
  std::set<std::string> labels;
  for (const auto& example : examples) labels.insert(example.label);
  CHECK(examples.size() == size);
  CHECK(labels.size() == classes);
}
