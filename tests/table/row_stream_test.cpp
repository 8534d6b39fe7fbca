#include "table/row_stream.h"

#include <deque>
#include <random>

#include "support/testing.h"
#include "table/unicode.h"

using namespace thaw::testing;
using finetune::TableOptions;
using finetune::TrainedOn;

namespace {

using Strings = std::vector<std::string>;

/// Gives one piece for each read. A slow one is never ready, as a person at a keyboard is not.
struct Pieces : finetune::ByteSource {
  Pieces(std::deque<std::string>& left, bool is_slow) : left(left), is_slow(is_slow) {}

  std::string read() override {
    if (left.empty()) return {};
    std::string piece = std::move(left.front());
    left.pop_front();
    return piece;
  }
  bool is_ready(std::chrono::milliseconds) override { return !is_slow; }

  std::deque<std::string>& left;
  bool is_slow;
};

/// Each row as "text", "text/pair" or "word word", and then the error, if there is one.
Strings streamed(const std::string& bytes, const TableOptions& options = {},
                 const TrainedOn& trained = {}, size_t piece_size = 1 << 16, bool is_slow = false) {
  std::deque<std::string> pieces;
  for (size_t at = 0; at < bytes.size(); at += piece_size) {
    pieces.push_back(bytes.substr(at, piece_size));
  }
  finetune::RowStream stream(std::make_unique<Pieces>(pieces, is_slow), "data", options, trained);
  Strings rows;
  try {
    for (auto some = stream.take(3, 1000); !some.empty(); some = stream.take(3, 1000)) {
      for (const auto& row : some) {
        rows.push_back(row.text + (row.pair.empty() ? "" : "/" + row.pair));
        for (const auto& word : row.words) rows.back() += (rows.back().empty() ? "" : " ") + word;
      }
    }
  } catch (const finetune::DataError& error) {
    rows.emplace_back(error.what());
  }
  return rows;
}

}  // namespace

TEST_CASE("a stream reads the same whole and a byte at a time") {
  const auto [bytes, options] = GENERATE(table<std::string, TableOptions>({
      {"schön, so\nbye\n", {}},
      {"\xEF\xBB\xBF\r\nschön, so\r\n \r\nbye", {}},
      {"sch\xF6n, so\rbye\r", {.encoding = "windows-1252"}},
      {"text\nschön, so\nbye\n", {}},
      {"text\n\"schön, so\"\n\"bye\"\n", {}},
      {"id,Text,label\n1,\"schön, so\",a\n,,\nid,Text,label\n2,bye,\n", {}},
      {"id;verse\n1;schön, so\n2;bye\n", {.text = "verse"}},
      {"schön, so\ta\nbye\tb\n", {.no_header = true}},
      {"a\tschön, so\nb\tbye\n", {.label = "1", .no_header = true}},
      {"{\"text\": \"sch\\u00f6n, so\", \"label\": []}\n\n{\"text\": \"bye\"}", {}},
  }));
  CAPTURE(bytes);
  const Strings expected{"schön, so", "bye"};
  CHECK(streamed(bytes, options) == expected);
  CHECK(streamed(bytes, options, {}, 1, /*is_slow=*/true) == expected);
}

TEST_CASE("a row is given before the next line is asked for") {
  const auto lines = GENERATE(Strings{"one\n", "two\n"}, Strings{"id,text\n1,one\n", "2,two\n"},
                              Strings{"{\"text\": \"one\"}\n", "{\"text\": \"two\"}\n"});
  std::deque<std::string> pieces(lines.begin(), lines.end());
  finetune::RowStream stream(std::make_unique<Pieces>(pieces, true), "data", {});
  CHECK(stream.take(100, 1000).at(0).text == "one");
  CHECK(pieces.size() == 1);
  CHECK(stream.take(100, 1000).at(0).text == "two");
  CHECK(stream.take(100, 1000).empty());
}

TEST_CASE("a stream reads only a little ahead of what is taken") {
  std::string piece;
  while (piece.size() < 1 << 16) piece += "a line of text\n";
  std::deque<std::string> pieces(100, piece);
  finetune::RowStream stream(std::make_unique<Pieces>(pieces, false), "data", {});
  CHECK(stream.take(10, 1000).back().line == 10);
  CHECK(stream.take(1000, 140).size() == 10);
  CHECK(pieces.size() > 80);
}

TEST_CASE("texts keep their white space, and may be empty") {
  CHECK(streamed("  a \n") == Strings{"  a "});
  CHECK(streamed("{\"text\": \" a\\n\"}\n{\"text\": \"\"}") == Strings{" a\n", ""});
  CHECK(streamed("id,text\n1,\" a\n\"\n2,\n") == Strings{" a\n", ""});
  CHECK(streamed("").empty());
  CHECK(streamed("id,text\n").empty());
}

TEST_CASE("a streamed TSV may be quoted or not") {
  const bool is_slow = GENERATE(false, true);
  const auto rows = [&](const std::string& body) {
    return streamed("text\tlabel\n" + body, {}, {}, 1, is_slow);
  };
  CHECK(rows("\"a \"\"b\"\"\"\tx\n\"c\nd\"\ty\n") == Strings{"a \"b\"", "c\nd"});
  CHECK(rows("\"Hi\" I said\tx\n\"so\"\ty\n") == Strings{"\"Hi\" I said", "\"so\""});
  CHECK(rows("\"open\tx\nclose\"\ty\n") == Strings{"\"open", "close\""});
  CHECK(rows("\"open\tx\n") == Strings{"\"open"});
}

TEST_CASE("the columns of the training file come first") {
  const TrainedOn one{.text_column = "verse"}, two{.text_column = "A", .pair_column = "B"};
  CHECK(streamed("text,verse\na,b\n", {}, one) == Strings{"b"});
  CHECK(streamed("text,verse\na,b\n", {.text = "text"}, one) == Strings{"a"});
  CHECK(streamed("text,id\na,b\n", {}, one) == Strings{"a"});
  CHECK(streamed("just a line\n", {}, one) == Strings{"just a line"});
  CHECK(streamed("x\ty\tz\n", {.no_header = true}, {.text_column = "2"}) == Strings{"y"});
  CHECK(streamed("B,A\ny,x\n", {}, two) == Strings{"x/y"});
  CHECK(streamed(R"({"text": "a", "text_pair": "b"})", {}, two) == Strings{"a/b"});
  CHECK(streamed("a\tb\n", {.no_header = true}, two) == Strings{"a/b"});
  CHECK(streamed("just a line\n", {}, two).at(0).starts_with("data:1: the model was trained on"));
}

TEST_CASE("a tagger takes texts, or words with or without tags") {
  const TableOptions tagger{.task = finetune::TaskKind::tokens};
  const Strings expected{"in Paris", "so"};
  CHECK(streamed("in Paris\nso\n", tagger) == expected);
  CHECK(streamed("in O\nParis B-city\n\nso O", tagger, {}, 1, true) == expected);
  CHECK(streamed("in\tADP\nParis\tNOUN\n\nso\tADP\n", tagger, {.labels = {"ADP", "NOUN"}}) ==
        expected);
  CHECK(streamed("{\"tokens\": [\"in\", \"Paris\"]}\n{\"tokens\": [\"so\"]}", tagger) == expected);
  CHECK(streamed("text\nin Paris\nso\n", tagger, {.text_column = "tokens"}) == expected);
}

TEST_CASE("the rows before a fault are given, and then its line") {
  const auto [bytes, message] = GENERATE(table<std::string, std::string>({
      {"one\ncaf\xE9\nmore\n", "data:2: this line is not valid UTF-8"},
      {"id,text\n1,one\n2,two,three\n", "data:3: this row has 3 fields"},
      {"id,text\n1,one\n2,\"two\n", "data:3: a quote is never closed"},
      {"id,text\n1,one\n2,\"two\n3,three\n4,five\"\n", "data:3: the quote here joins 3 lines"},
      {"{\"text\": \"one\"}\n{\"text\": null}\n", "data:2: \"text\" is null"},
  }));
  const auto rows = streamed(bytes);
  REQUIRE(rows.size() == 2);
  CHECK(rows[0] == "one");
  CHECK_THAT(rows[1], Catch::Matchers::StartsWith(message));
}

TEST_CASE("a table is not taken for lines of text unless that is asked for") {
  const std::string bytes = GENERATE("id,verse\n", "some text\tgood\n", "a b,x\nc d,y\ne f,x\n");
  CHECK(streamed(bytes).at(0).starts_with("data:1: this looks like a table"));
  CHECK(streamed(bytes, {.plain_text = true}).at(0) == bytes.substr(0, bytes.find('\n')));
  CHECK(streamed("I paid 1,000 dollars\n") == Strings{"I paid 1,000 dollars"});
  CHECK(streamed("so\nWell, question, sir\nreview\nend\n").size() == 4);
}

TEST_CASE("any quoted text streams as it was written") {
  std::mt19937 random(2);
  const Strings pieces{"a", " ", ",", "\t", "\"", "\n", "é", "😀"};
  for (int round = 0; round < 200; ++round) {
    std::ostringstream bytes;
    bytes << "text,label\n";
    Strings expected(5);
    for (std::string& text : expected) {
      for (auto count = random() % 10; count > 0; --count) text += pieces[random() % pieces.size()];
      bytes << std::quoted(text, '"', '"') << ",x\n";
    }
    REQUIRE(streamed(bytes.str(), {}, {}, 1 + random() % 9, round % 2 == 0) == expected);
  }
}

TEST_CASE("public data streams as it is read whole", "[data]") {
  const auto [name, options] = GENERATE(table<std::string, TableOptions>({
      {"banking77/train.csv", {}},
      {"afrisenti-swahili/train.tsv", {}},
      {"sib200/deu_Latn.tsv", {}},
      {"goemotions/dev.tsv", {.text = "1", .label = "2", .no_header = true}},
      {"wnut17/train.conll", {.task = finetune::TaskKind::tokens}},
  }));
  const auto expected = finetune::read_table(data_file(name), options).examples;
  finetune::RowStream stream(finetune::open_bytes(data_file(name)), name, options);
  const auto rows = stream.take(SIZE_MAX, SIZE_MAX);
  CHECK(std::ranges::equal(rows, expected, [](const auto& a, const auto& b) {
    return a.line == b.line && a.words == b.words && finetune::trim(a.text) == b.text;
  }));
  CHECK(stream.share_taken() == 1.0);
}

TEST_CASE("a sentence that ends like a tag is a text") {
  const TableOptions tagger{.task = finetune::TaskKind::tokens};
  const TrainedOn trained{.labels = {"B-city", "O"}};
  CHECK(streamed("Send Ada an E-mail\n", tagger, trained) == Strings{"Send Ada an E-mail"});
  CHECK(streamed("Paris B-city\n", tagger, trained) == Strings{"Paris"});
  CHECK(streamed("Paris\tB-LOC\n", tagger, trained) == Strings{"Paris"});
}

TEST_CASE("a sentence that starts with a column's name is a text") {
  const TrainedOn trained{.text_column = "text"};
  CHECK(streamed("Question, where is my card?\n", {}, trained) ==
        Strings{"Question, where is my card?"});
  CHECK(streamed("Review, please.\nYes, gladly\n", {}, trained) ==
        Strings{"Review, please.", "Yes, gladly"});
  CHECK(streamed("user id, question\n1, why?\n", {}, trained) == Strings{"why?"});
  CHECK(streamed("question,Was it solved?\nwhy,no\n", {}, trained) == Strings{"why"});
}
