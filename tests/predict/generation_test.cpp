// The reference is greedy search on each prompt alone, by the route that has Python's bits.
#include <thaw/text/tokenizer.h>

#include "exported/support.h"
#include "predict/program.h"

using namespace finetune::predict::testing;

namespace {

/// A tiny export has 50 ids and no tokenizer. This one has 45, with the two bytes of "é" apart.
struct WithDecoder : Program {
  void make(const std::string& name) {
    std::filesystem::copy(exports() / name, folder / "model");
    Json vocabulary{{"A", 0}, {"B", 1}, {"<|endoftext|>", end}, {"Ġ", 3}, {"Ċ", 4},
                    {"Ã", 5}, {"©", 6}};
    for (const char c : std::string_view("abcdefghijklmnopqrstuvwxyz0123456789.,")) {
      const size_t id = vocabulary.size();
      vocabulary[std::string(1, c)] = id;
    }
    folder.write("model/vocab.json", vocabulary.dump());
    folder.write("model/merges.txt", "#version: 0.2\n");
    folder.write("model/tokenizer_config.json", R"({"tokenizer_class": "GPT2Tokenizer"})");
    tokenizer = thaw::text::load_tokenizer(folder / "model");
    plain = load_plain(name);
    plain->eval();
  }

  std::string greedy(const std::string& prompt, int64_t count) {
    std::vector<int64_t> ids = prompt.empty() ? std::vector{end} : tokenizer->encode(prompt).ids;
    std::vector<int64_t> added;
    while (std::ssize(added) < count) {
      const torch::Tensor row = torch::tensor(ids).unsqueeze(0);
      const torch::Tensor logits =
          plain->forward({{"input_ids", row}, {"attention_mask", ones_like(row)}}, {"logits"})
              .at("logits");
      ids.push_back(logits[0][-1].slice(0, 0, tokenizer->size()).argmax().item<int64_t>());
      if (ids.back() == end) break;
      added.push_back(ids.back());
    }
    return tokenizer->decode(added);
  }

  std::vector<std::string> continuations(const std::vector<std::string>& prompts,
                                         const Flags& flags) const {
    std::string lines;
    for (const std::string& prompt : prompts) lines += Json{{"prompt", prompt}}.dump() + "\n";
    std::vector<std::string> texts;
    for (const Json& row : predict(lines, flags)) texts.push_back(row["continuation"]);
    return texts;
  }

  static constexpr int64_t end = 2;
  std::shared_ptr<thaw::text::Tokenizer> tokenizer;
  thaw::ExportedModel plain = nullptr;
};

}  // namespace

TEST_CASE_METHOD(WithDecoder, "a prompt in a batch continues as it does alone", "[exports]") {
  make(GENERATE("gpt2", "llama"));
  const std::vector<std::string> prompts{"a",  "the quick brown fox", "", "café\n", " 1, 2, 3",
                                         "zz."};
  std::vector<std::string> expected;
  expected.reserve(prompts.size());
  for (const std::string& prompt : prompts) expected.push_back(greedy(prompt, 12));
  CHECK(continuations(prompts, {"--max-new-tokens", "12"}) == expected);
  CHECK(continuations(prompts, {"--max-new-tokens", "12", "--top-k", "1"}) == expected);
  CHECK(continuations(prompts, {"--max-new-tokens", "12", "--top-p", "0"}) == expected);
}

TEST_CASE_METHOD(WithDecoder, "draws depend on the seed and the row alone", "[exports]") {
  make("gpt2");
  const std::vector<std::string> prompts(40, "one");
  const auto drawn = continuations(prompts, {"--temperature", "2"});
  CHECK(std::set(drawn.begin(), drawn.end()).size() > 30);
  CHECK(continuations(prompts, {"--temperature", "2", "--batch-size", "1"}) == drawn);
  CHECK(continuations(prompts, {"--temperature", "2", "--seed", "1"}) != drawn);

  std::vector<std::string> stopped = drawn;
  const std::string stop = "e";
  for (std::string& text : stopped) text = text.substr(0, text.find(stop));
  CHECK(stopped != drawn);
  CHECK(continuations(prompts, {"--temperature", "2", "--stop", stop}) == stopped);

  std::set<std::string> endings;
  for (const Json& row : predict("a\nb\nc\nd\ne\nf\ng\nh\ni\nj\nk\nl\n", {"--temperature", "2"})) {
    endings.insert(row["ended_by"]);
    CHECK((row["new_tokens"] == 20) == (row["ended_by"] == "length"));
  }
  CHECK(endings == std::set<std::string>{"end", "length"});
}

TEST_CASE_METHOD(WithDecoder, "a long prompt loses its start", "[exports]") {
  make("gpt2");
  const std::string prompt = "the quick brown fox jumps over the lazy dog and runs";
  const Json row = predict(prompt, {"--max-new-tokens", "10"}).at(0);
  CHECK(row["continuation"] == greedy(prompt.substr(prompt.size() - 30), 10));
  CHECK(row["truncated"] == true);
  CHECK_THAT(run(prompt, {"--max-new-tokens", "40"}).messages,
             Catch::Matchers::ContainsSubstring("no room for a prompt"));
}

TEST_CASE_METHOD(WithDecoder, "an adapter stops at the end tokens of its base", "[exports]") {
  make("gpt2");
  Json config = Json::parse(read_bytes(folder / "model/config.json"));
  config["eos_token_id"] = Json::array();
  for (int64_t id = 0; id < tokenizer->size(); ++id) config["eos_token_id"].push_back(id);
  folder.write("model/config.json", config.dump());
  folder.write("train.txt", "the quick brown fox jumps over the lazy dog");
  const Flags flags{"--task", "causal-lm", "--model", "model", "--train",     "train.txt",
                    "--out",  "run",       "--lora",  "2",     "--max-steps", "1"};
  REQUIRE(shell(command_of(FINETUNE_PROGRAM, flags) + " >messages 2>&1").status == 0);
  for (const Json& row : predict("a\nb\nc\n", {"--model", "run/adapter"})) {
    CHECK(row["new_tokens"] == 0);
  }
}
