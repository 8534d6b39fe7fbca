// The data of each task, and data that is of another.
#include "support/testing.h"
#include "table/label_names.h"
#include "table/labels.h"

using namespace thaw::testing;
using finetune::TableOptions;
using enum finetune::TaskKind;

namespace {

using Strings = std::vector<std::string>;
using Lists = std::vector<Strings>;

finetune::Table parse(const std::string& bytes, const TableOptions& options) {
  return finetune::parse_table(bytes, "data", options);
}

template <class Value>
std::vector<Value> column(const finetune::Table& table, Value finetune::Example::* field) {
  std::vector<Value> values;
  values.reserve(table.examples.size());
  for (const auto& example : table.examples) values.push_back(example.*field);
  return values;
}

std::vector<double> scores(const std::string& rows) {
  return column(parse("text;score\n" + rows, {.task = regress}), &finetune::Example::score);
}

Strings class_names(const std::string& bytes, const TableOptions& options) {
  const finetune::Classes classes(parse(bytes, options));
  Strings names;
  for (const auto& each : classes.all()) names.push_back(each.name);
  return names;
}

std::string repeated(const std::string& text, int count) {
  std::string all;
  while (count-- > 0) all += text;
  return all;
}

}  // namespace

TEST_CASE("a second text comes from the column that is named") {
  const auto [bytes, options] = GENERATE(table<std::string, TableOptions>({
      {"text,other,label\na,b,x\n", {.pair = "other"}},
      {"label\thypothesis\tpremise\nx\tb\ta\n", {.pair = "Hypothesis"}},
      {"question,sentence,label\na,b,x\n", {.pair = "sentence"}},
      {"x,b,a\n", {.text = "3", .label = "1", .no_header = true, .pair = "2"}},
      {R"({"sentence2": " b", "sentence1": "a", "label": "x"})", {.pair = "sentence2"}},
  }));
  const auto example = parse(bytes, options).examples.at(0);
  CHECK(Strings{example.text, example.pair, example.label} == Strings{"a", "b", "x"});
}

TEST_CASE("a pair is whole, and its columns are two") {
  CHECK_FAILS(parse("text,text_pair,label\na,b,x\n", {}), "--text-pair-column");
  CHECK_FAILS(parse("text,b,label\na,b,x\na,,x\n", {.pair = "b"}), "data:3: the second text is");
  CHECK_FAILS(parse("text,label\na,x\n", {.pair = "b"}), "data:1: no column is named \"b\"");
  CHECK_FAILS(parse("text,label\na,x\n", {.text = "text", .pair = "text"}), "cannot be both");
  CHECK_FAILS(parse("text,b,label\na,b,x\nb,text,label\n", {.pair = "b"}), "in another order");
  CHECK_FAILS(parse("a O\n", {.pair = "2", .task = tokens}), "does not go with --task tokens");
}

TEST_CASE("scores are read with a decimal point or a decimal comma") {
  CHECK(scores("a;1.5\nb;-2\nc;+1e-1\nd;.25\ne;\u22123.125\n") ==
        std::vector{1.5, -2.0, 0.1, 0.25, -3.125});
  CHECK(scores("a;1,5\nb;2\nc;1,125\n") == std::vector{1.5, 2.0, 1.125});
  CHECK(scores("a;3\nb;5\nc;4\nd;3,5\ne;4,5\nf;3\n") == std::vector{3.0, 5.0, 4.0, 3.5, 4.5, 3.0});
  const auto json = parse(R"({"text": "a", "category": "x", "score": 0.1})", {.task = regress});
  CHECK(json.examples[0].score == 0.1);
}

TEST_CASE("what is not surely a score is refused") {
  const auto [rows, message] = GENERATE(table<std::string, std::string>({
      {"a;1\nb;2\nc;nan\n", "data:4: the score \"nan\" is not a number; write"},
      {"a;1\nb;2\nc;inf\n", "data:4: the score \"inf\" is not a number"},
      {"a;45%\nb;20%\n", "data:2: the score \"45%\" is not a number; write it with digits"},
      {"a;1\nb;\n", "data:3: the score is empty"},
      {"a;1e39\n", "data:2: the score \"1e39\" is too large"},
      {"a;7\nb;1,250\n", "data:3: the comma in \"1,250\" could mark decimals or thousands"},
      {"a;1.250\nb;2,5\n", "data:3: the score \"2,5\" has a comma, and \"1.250\" on line 2"},
      {"a;1\nb;2\nTotal;3\n", "data:4: the last row"},
      {"a;1\nb;2\nc;1.5\nd;2\ne;1\nSumme;7.5\n", "data:7: the last row"},
      {"a;1\nb;2\n\"c;1\nd;2\ne\";3\n", "data:4: the quote here joins 3 lines"},
  }));
  CHECK_FAILS(scores(rows), message);
}

TEST_CASE("lists of labels read the same however they were written") {
  const std::string saved = GENERATE(
      "text,labels\na,\"x,y z\"\nb,x\nc,\n", "text\ttags\na\tx, y z, x,\nb\tx\nc\t\n",
      "text,labels\na,x;y z\nb,x\nc,\n", "text,labels\na,x|y z\nb,x\nc,\n",
      "text,labels\na,\"['x', 'y z']\"\nb,['x']\nc,[]\n",
      "text,labels\na,['x' 'y z']\nb,['x']\nc,[]\n", "text,labels\na,\"[x, y z]\"\nb,[x]\nc,[ ]\n",
      "text\tlabels\na\t[\"x\", \"y\\u0020z\"]\nb\t[\"x\"]\nc\t[]\n",
      R"({"text": "a", "labels": ["x", "y z", "x"]})"
      "\n"
      R"({"text": "b", "labels": "x"})"
      "\n"
      R"({"text": "c", "labels": []})");
  CAPTURE(saved);
  const auto table = parse(saved, {.task = multi_label});
  CHECK(column(table, &finetune::Example::labels) == Lists{{"x", "y z"}, {"x"}, {}});
  CHECK(describe(table).ends_with("no label in 1 row"));
  CHECK(class_names(saved, {.task = multi_label}) == Strings{"x", "y z"});
}

TEST_CASE("a list of flags is not a list of the labels 0 and 1") {
  const auto lists = [](const std::string& rows) {
    return column(parse("text\tlabels\n" + rows, {.task = multi_label}),
                  &finetune::Example::labels);
  };
  CHECK(lists("a\t[0, 1, 1]\nb\t[1. 0. 0.]\nc\t0,0,0\n") == Lists{{"1", "2"}, {"0"}, {}});
  CHECK(lists("a\t[0, 1]\nb\t[1]\n") == Lists{{"0", "1"}, {"1"}});
  CHECK(lists("a\t[\"x, y\", \"z\"]\n") == Lists{{"x, y", "z"}});
}

TEST_CASE("slips among lists of labels are refused") {
  const auto [bytes, message] = GENERATE(table<std::string, std::string>({
      {"text\tlabels\na\t3\nb\t4\nc\t3.4\n", "data:4: the label \"3.4\" is a decimal among"},
      {"text\tlabels\na\tjoy,fear\nb\tJoy\n", "data:3: the label \"Joy\" differs only in case"},
      {"text\tlabels\na\tjoy,fear\nb\tnan\n", "data:3: the label \"nan\" stands for a missing"},
      {"text\tlabels\na\t['joy']\nb\t['joy', 'fe", "data:3: the list"},
      {"text\tlabels\na\t\nb\t[]\n", "no row has a label"},
      {R"({"text": "a", "labels": ["x", null]})", "data:1: an item of \"labels\" is null"},
      {R"({"text": "a", "labels": [["x"]]})", "data:1: an item of \"labels\" is an array"},
      {R"({"text": "a", "labels": {"x": 1}})", "data:1: \"labels\" is an object"},
  }));
  CHECK_FAILS(class_names(bytes, {.task = multi_label}), message);
  CHECK_FAILS(parse("Report\t\na\t1,2\nb\t2\n", {.no_header = true, .task = multi_label}),
              "data:1: this looks like a title");
}

TEST_CASE("numbers take the names that are given") {
  const TableOptions options{.task = multi_label, .label_names = {"joy", "fear", "awe"}};
  CHECK(parse("text\tlabels\na\t2,0\n", options).examples[0].labels == Strings{"awe", "joy"});
  CHECK(parse("text,label\na,1\n", {.label_names = {"no", "yes"}}).examples[0].label == "yes");
  CHECK_FAILS(parse("text\tlabels\na\tjoy\nb\t3\n", options), "data:3: the label \"3\" is not");

  const TempDir folder;
  const Strings names{"O", "B-city, big"};
  CHECK(finetune::read_label_names(folder.write("a", "O\r\nB-city, big\r\n")) == names);
  CHECK(finetune::read_label_names(folder.write("b", R"(["O", "B-city, big"])")) == names);
  CHECK(finetune::read_label_names("no, yes") == Strings{"no", "yes"});
  CHECK_FAILS(finetune::read_label_names("no,no"), "comes twice");
  CHECK_FAILS(finetune::read_label_names(folder.write("c", "a\n\nb\n")), ":2: this line has no");
  CHECK_FAILS(finetune::read_label_names(folder / "gone.txt"), "No such file");
}

TEST_CASE("tagged words read the same however they were saved") {
  const std::string saved = GENERATE(
      "#tag\tB-x\n#\tO\n\"\tO\n\n#\tI-x\n", "#tag B-x\n# O\n\" O\n\n\n# I-x",
      "#tag\tB-x\r\n#\tO\r\n\"\"\"\"\tO\r\n\t\r\n#\tI-x\r\n\r\n",
      "-DOCSTART- -X- O\n\n#tag  NN  B-x \n#  SYM  O\n\" \" O\n\n-DOCSTART- -X- O\n# SYM I-x\n",
      "# id = 1\n#tag\tB-x\n#\tO\n\"\tO\n\n# id = 2\n#\tI-x\n",
      "Tag\tWord\nB-x\t#tag\nO\t#\nO\t\"\n\nTag\tWord\nI-x\t#\n",
      R"({"tokens": ["#tag", "#", "\""], "pos_tags": [1, 2, 3], "ner_tags": ["B-x", "O", "O"]})"
      "\n"
      R"({"tokens": ["#"], "ner_tags": ["I-x"], "text": "#"})",
      R"({"words": ["#tag", "#", "\""], "labels": ["B-x", "O", "O"]})"
      "\n"
      R"({"words": ["#"], "labels": ["I-x"]})");
  CAPTURE(saved);
  const auto table = parse(saved, {.task = tokens});
  CHECK(column(table, &finetune::Example::words) == Lists{{"#tag", "#", "\""}, {"#"}});
  CHECK(column(table, &finetune::Example::labels) == Lists{{"B-x", "O", "O"}, {"I-x"}});
}

TEST_CASE("flags choose among CoNLL's columns, and parts of speech are tags") {
  const std::string universal =
      "# text = du pain\n1-2\tdu\t_\t_\t_\t_\t_\t_\t_\t_\n1\tde\tde\tADP\t_\t_\t3\tcase\t_\t_\n"
      "2\tle\tle\tDET\t_\t_\t3\tdet\t_\t_\n";
  const auto sentence = parse(universal, {.text = "2", .label = "4", .task = tokens}).examples[0];
  CHECK(sentence.words == Strings{"de", "le"});
  CHECK(sentence.labels == Strings{"ADP", "DET"});
  CHECK_FAILS(parse(universal, {.task = tokens}), "--text-column 2 --label-column 4");
  CHECK(class_names("a DT\n, ,\n-- --\n? .\n`` ``\n", {.task = tokens}).size() == 5);
  CHECK(describe(parse(R"({"tokens": ["a"], "tags": [0]})", {.task = tokens}))
            .ends_with("--label-names"));
}

TEST_CASE("a broken file of tagged words is refused with its line") {
  const std::string good = "a\tB-city\nb\tI-city\nc\tB-city\nd\tB-name\ne\tO\n\n";
  const auto [bytes, message] = GENERATE_COPY(table<std::string, std::string>({
      {good + "word\n", "data:7: this line has 1 field and line 1 has 2"},
      {good + "\tO\n", "data:7: this line has 1 field"},
      {good + "New York B-city\n", "data:7: this line has 3 fields"},
      {good + "a\tO\nb\t0\n", "data:8: the label \"0\" is neither \"O\""},
      {good + "a\tO\nb\tB-City\n", "data:8: the label \"B-City\" differs only in case"},
      {good + "a\tO\nb\tB-ci", "data:8: the label \"B-ci\" occurs only on the last line"},
      {repeated("a\tO\n\nb\tB-x\n\n", 10), "a blank line follows every word"},
      {repeated("a\tO\nb\tB-x\n", 600), "all 1200 words are one sentence"},
      {"-DOCSTART- O\n", "the file has no words"},
      {R"({"tokens": ["a", "b"], "tags": ["O"]})", "data:1: \"tokens\" has 2 items and \"tags\""},
      {R"({"tokens": "a b", "tags": ["O", "O"]})", "data:1: \"tokens\" is not an array"},
      {R"({"tokens": ["a"], "tags": ["O"], "labels": ["O"]})", "the label could be in key"},
  }));
  CHECK_FAILS(class_names(bytes, {.task = tokens}), message);
}

TEST_CASE("plain text is one example, as it was written") {
  const std::string text = GENERATE("  First, a line.\n\nThen, another\n", "One line",
                                    "\tcode\n\tmore\n", "Hello, you\nGood, night\nSee, there\n");
  const auto table = parse(text, {.task = causal_lm});
  CHECK(table.format == finetune::Format::plain_text);
  CHECK(column(table, &finetune::Example::text) == Strings{text});
  CHECK(parse("\xEF\xBB\xBFone\r\ntwo", {.task = causal_lm}).examples[0].text == "one\ntwo");
  CHECK_FAILS(parse(std::string("long text\nand\0 more", 19), {.task = causal_lm}), "data:2: this");
}

TEST_CASE("a language model reads a column of texts") {
  const auto [bytes, options] = GENERATE(table<std::string, TableOptions>({
      {"text\none, two\n\nthree\n", {}},
      {"Text\n\"one, two\"\n\"three\"\n", {}},
      {"My poems\nid;text\n1;one, two\n2;\n3;three\n", {}},
      {"text,label\n\"one, two\",a\nthree,b\n", {}},
      {"id\tverse\n1\tone, two\n2\tthree\n", {.text = "verse"}},
      {"1\tone, two\n2\tthree\n", {.text = "2", .no_header = true}},
      {"one, two\nthree\n", {.no_header = true}},
      {"{\"text\": \"one, two\"}\n{\"text\": \"\"}\n{\"text\": \"three\", \"id\": 1}\n", {}},
  }));
  CAPTURE(bytes);
  TableOptions for_language = options;
  for_language.task = causal_lm;
  CHECK(column(parse(bytes, for_language), &finetune::Example::text) ==
        Strings{"one, two", "three"});
}

TEST_CASE("a table is not learnt as plain text unless that is asked for") {
  const std::string bytes = GENERATE("id,verse\n1,one\n2,two\n", "1\tone\n2\ttwo\n", "{ x = 1 }\n");
  CHECK_FAILS(parse(bytes, {.task = causal_lm}), "--plain-text");
  CHECK(parse(bytes, {.task = causal_lm, .plain_text = true}).examples[0].text == bytes);
  CHECK_FAILS(parse(R"({"prompt": "a", "completion": "b"})", {.task = causal_lm}), "join them");
}

TEST_CASE("data of another task is refused with its line and that task") {
  std::string decimals = "text,label\n";
  for (int row = 0; row < 30; ++row) decimals += "some text," + std::to_string(row / 7.0) + "\n";
  const std::string lists = "text\tlabel\na b\t1\nb c\t2\nc d\t3\nd e\t1,2\ne f\t2,3\nf g\t1\n";
  const std::string words = repeated("Paris\tB-city\nis\tO\n\n", 3);
  const std::string json_words = R"({"tokens": ["a"], "ner_tags": ["O"]})";
  const std::string prose = "Speak, speak.\n\nYou are all resolved\nrather to die\n";
  const std::string classes = "text\tlabel\nsome text\tgood\nmore text\tbad\n";
  using Case = std::tuple<std::string, std::vector<finetune::TaskKind>, std::string>;
  const auto [bytes, others, task] = GENERATE_COPY(values<Case>({
      {classes, {regress, tokens}, "classify"},
      {"text,label\nsome text,good\n", {regress, tokens}, "classify"},
      {"text,category\nsome text,good\n", {regress, tokens}, "classify"},
      {R"({"text": "a", "label": "good"})", {regress, tokens}, "classify"},
      {decimals, {classify, multi_label}, "regress"},
      {"text,score\na,1.5\n", {classify, multi_label, tokens}, "regress"},
      {lists, {classify, regress}, "multi-label"},
      {"text\tlabel\na\tjoy,awe\nb\tawe\nc\tjoy\n", {classify, regress}, "multi-label"},
      {R"({"text": "a", "labels": [1, 2]})", {classify, regress}, "multi-label"},
      {words, {classify, regress, multi_label, causal_lm}, "tokens"},
      {json_words, {classify, regress, multi_label, causal_lm}, "tokens"},
      {prose, {classify, regress, multi_label, tokens}, "causal-lm"},
      {R"({"text": "a"})", {classify, regress, multi_label, tokens}, "causal-lm"},
  }));
  for (const auto other : others) {
    CAPTURE(bytes, name_of(other));
    const auto load = [&] {
      const auto table = parse(bytes, {.task = other});
      if (other != regress && other != causal_lm) finetune::Classes{table};
    };
    CHECK_THROWS_WITH(load(), Catch::Matchers::Matches("data:[0-9]+: .*--task " + task + ".*"));
  }
  CHECK_FAILS(parse(words, {.no_header = true}), "--task tokens");
  CHECK(describe(parse(classes, {.task = multi_label})).find("--task classify") !=
        std::string::npos);
}

TEST_CASE("the public data of each task is read whole", "[data]") {
  const auto sick =
      finetune::read_table(data_file("sick/train.tsv"),
                           {.label = "relatedness_score", .pair = "sentence_B", .task = regress});
  CHECK(sick.examples.size() == 4500);
  CHECK(sick.examples[1].score == 3.2);

  TableOptions numbered{.text = "1", .label = "2", .no_header = true, .task = multi_label};
  numbered.label_names = finetune::read_label_names(data_file("goemotions/labels.txt"));
  const auto emotions = finetune::read_table(data_file("goemotions/dev.tsv"), numbered);
  CHECK(emotions.examples.size() == 5426);
  CHECK(emotions.examples[1].labels == Strings{"joy", "neutral"});
  CHECK(finetune::Classes(emotions).all().size() == 7);
  CHECK_FAILS(finetune::read_table(data_file("goemotions/dev.tsv"),
                                   {.text = "1", .label = "2", .no_header = true, .task = regress}),
              "--task multi-label");

  const auto [name, sentences, words] = GENERATE(table<std::string, size_t, size_t>(
      {{"wnut17/train.conll", 3394, 62730}, {"wnut17/test.conll", 1287, 23394}}));
  const auto tagged = finetune::read_table(data_file(name), {.task = tokens});
  size_t count = 0;
  for (const auto& example : tagged.examples) count += example.words.size();
  CHECK(tagged.examples.size() == sentences);
  CHECK(count == words);
  CHECK(finetune::Classes(tagged).all().size() == 13);
  CHECK_FAILS(finetune::read_table(data_file(name)), "--task tokens");

  const auto plays = data_file("shakespeare/input.txt");
  CHECK(finetune::read_table(plays, {.task = causal_lm}).examples[0].text.size() == 1'115'394);
  CHECK_FAILS(finetune::read_table(plays), "--task causal-lm");
  CHECK_FAILS(finetune::read_table(plays, {.task = tokens}), "--task causal-lm");
}
