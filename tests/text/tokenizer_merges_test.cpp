// Folders with vocab.json and merges.txt, and no tokenizer.json.
#include <thaw/text/textual_inversion.h>
#include <thaw/text/tokenizer.h>

#include "text/tokenizer_support.h"

using namespace thaw::testing;
using namespace thaw::text;

namespace {

std::string own_file(const std::string& name, const std::string& file) {
  return read_bytes(fixture("tokenizers/" + name) / file);
}

/// Loads the two files of a tiny tokenizer, after `files` have joined or replaced them.
Tokenizer load_merges(const std::string& name, const std::map<std::string, std::string>& files) {
  const TempDir folder;
  for (const char* file : {"vocab.json", "merges.txt"}) folder.write(file, own_file(name, file));
  for (const auto& [file, content] : files) folder.write(file, content);
  return *load_tokenizer(folder.path());
}

}  // namespace

TEST_CASE("vocab.json and merges.txt give the ids of transformers", "[tokenizer]") {
  const auto inputs = expected_ids("pipelines");
  const auto texts = inputs["texts"].get<Strings>();
  const auto pair = inputs["pair"].get<Strings>();
  const auto classes = expected_ids("classes");
  for (const auto& [name, cases] : classes.items()) {
    for (const auto& expected : cases) {
      CAPTURE(name, expected["settings"].dump());
      const auto check = [&](const Tokenizer& tokenizer) {
        for (size_t i = 0; i < texts.size(); ++i) {
          const Ids ids = tokenizer.encode(texts[i]).ids;
          CHECK(ids == expected["ids"][i].get<Ids>());
          CHECK(tokenizer.decode(ids, {.skip_special_tokens = true}) ==
                expected["decoded"][i].get<std::string>());
        }
        CHECK(tokenizer.encode_pair(pair[0], pair[1]).ids == expected["pair"].get<Ids>());
      };
      const Tokenizer tokenizer =
          load_merges(name, {{"tokenizer_config.json", expected["settings"].dump()}});
      check(tokenizer);
      const TempDir folder;
      tokenizer.save(folder.path());
      check(*load_tokenizer(folder.path()));
      std::filesystem::remove(folder / "tokenizer.json");
      check(*load_tokenizer(folder / "merges.txt"));
    }
  }
}

TEST_CASE("without settings, the model's type or the vocabulary picks the class", "[tokenizer]") {
  const std::string text = "The cat ## #";
  for (const char* name : {"gpt2", "clip"}) {
    CHECK(load_merges(name, {}).encode(text).ids == tiny_pipeline(name).encode(text).ids);
  }
  CHECK(load_merges("roberta", {{"config.json", R"({"model_type": "bart"})"}}).encode(text).ids ==
        tiny_pipeline("roberta").encode(text).ids);
  CHECK_FALSE(load_merges("roberta", {}).end_id());
  CHECK(load_merges("gpt2", {{"config.json", R"({"n_positions": 48})"}}).max_length() == 48);
  CHECK_FAILS(load_merges("gpt2", {{"config.json", R"({"model_type": "xlm"})"}}), "\"xlm\"");
}

TEST_CASE("merges.txt is read as editors save it", "[tokenizer]") {
  const std::string merges = own_file("gpt2", "merges.txt");
  const auto with_line_ends = [&](const std::string& end) {
    std::string text;
    for (const char c : merges) text += c == '\n' ? end : std::string(1, c);
    return text;
  };
  const std::string text = "the river thaws ##";
  for (const std::string& file :
       {with_line_ends("\r\n"), with_line_ends("\r"), with_line_ends(" \n\n"),
        "\xEF\xBB\xBF" + merges, merges.substr(merges.find('\n') + 1)}) {
    CHECK(load_merges("gpt2", {{"merges.txt", file}}).tokenize(text) ==
          tiny_pipeline("gpt2").tokenize(text));
  }
}

TEST_CASE("a merge that starts with # is no comment", "[tokenizer]") {
  const Tokenizer tokenizer = load_merges("gpt2", {{"vocab.json", R"({"Ġ": 0, "#": 1, "##": 2})"},
                                                   {"merges.txt", "#version: 0.2\n# #\n"}});
  CHECK(tokenizer.tokenize("###") == Strings{"##", "#"});
}

TEST_CASE("broken files of BPE are refused with their cause", "[tokenizer]") {
  const auto with = [](const std::string& file, const std::string& content) {
    return load_merges("gpt2", {{file, content}});
  };
  CHECK_FAILS(with("merges.txt", "#version: 0.2\nh e\nh\te\n"), "line 3 of");
  CHECK_FAILS(with("merges.txt", "q q\n"), "needs the token \"qq\"");
  CHECK_FAILS(with("merges.txt", "h \xE9\n"), "is not UTF-8");
  CHECK_FAILS(with("vocab.json", R"({"a": 0, "b": 1})"), "not a vocabulary of byte-level BPE");
  CHECK_FAILS(with("vocab.json", R"({"a": "0"})"), "an id below");
  CHECK_FAILS(with("vocab.json", R"({"a": 0.0, "b": 1.5})"), "but is 1.5");
  const TempDir folder;
  folder.write("vocab.json", own_file("gpt2", "vocab.json"));
  CHECK_FAILS(load_tokenizer(folder.path()), "BPE needs both");
}

TEST_CASE("textual inversion works on BPE", "[tokenizer][inversion]") {
  const std::string name = GENERATE("clip", "gpt2");
  Tokenizer tokenizer = load_merges(name, {});
  const int64_t first = tokenizer.size();
  const Ids word = bare_ids(tokenizer, "a");
  REQUIRE(word == Ids{*tokenizer.find(name == "clip" ? "a</w>" : "a")});
  torch::nn::Embedding table(first, 4);
  add_placeholder("<cat-toy>", tokenizer, table, {.vectors = 2, .initializer = "a"});
  CHECK_SAME(table->weight[first + 1], table->weight[word[0]]);

  const TempDir folder;
  tokenizer.save(folder.path());
  for (const char* prompt : {"a<cat-toy>a", "a<cat-toy> <cat-toy>_1a"}) {
    const Ids expected = {word[0], first, first + 1, word[0]};
    CHECK(bare_ids(tokenizer, prompt) == expected);
    CHECK(bare_ids(*load_tokenizer(folder.path()), prompt) == expected);
  }
  const Encoding row =
      tokenizer.encode("a<cat-toy>", {.add_special_tokens = false, .offsets = true});
  CHECK(std::ranges::equal(row.offsets, std::vector<Offsets>{{0, 1}, {1, 10}, {1, 10}}));
  CHECK(row.word_ids == Ids{0, 1, 1});
  unload_textual_inversion(tokenizer, table);
  CHECK(tokenizer.size() == first);
}
