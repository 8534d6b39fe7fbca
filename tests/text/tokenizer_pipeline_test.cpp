// tokenizer.json as a pipeline. The expected values come from
// tests/reference/tokenizer_pipelines.py.
#include <random>

#include <thaw/text/tokenizer.h>

#include "text/tokenizer_support.h"

using namespace thaw::testing;
using namespace thaw::text;

namespace {

const nlohmann::json& pipeline_reference() {
  static const nlohmann::json reference = expected_ids("pipelines");
  return reference;
}

Ids flat_offsets(const Encoding& row) {
  Ids flat;
  for (const auto [begin, end] : row.offsets) flat.insert(flat.end(), {begin, end});
  return flat;
}

void check_row(const Encoding& row, const nlohmann::json& expected) {
  CHECK(row.ids == expected["ids"].get<Ids>());
  CHECK(flat_offsets(row) == expected["offsets"].get<Ids>());
  CHECK(row.word_ids == expected["words"].get<Ids>());
}

void check_digests(const Tokenizer& tokenizer, const Strings& texts,
                   const nlohmann::json& expected) {
  std::map<std::string, IdDigest> digests;
  for (const std::string& text : texts) {
    const Encoding row = tokenizer.encode(text, {.offsets = true});
    if (tokenizer.encode(text).ids != row.ids) FAIL_CHECK("offsets change the ids of " << text);
    digests["ids"].add(row.ids);
    digests["offsets"].add(flat_offsets(row));
    digests["words"].add(row.word_ids, 1);
    digests["decoded"].add(tokenizer.decode(row.ids));
  }
  for (const auto& [kind, digest] : digests) {
    CAPTURE(kind);
    CHECK(digest.value == expected[kind].get<uint64_t>());
  }
}

/// Runs check(tokenizer, expected) on each tokenizer.json by itself.
template <class Check>
void for_each_pipeline(const Check& check) {
  for (const auto& entry : pipeline_reference()["cases"].items()) {
    CAPTURE(entry.key());
    check(load_description(parse_file(fixture(entry.key()) / "tokenizer.json")), entry.value());
  }
}

void check_texts(const Tokenizer& tokenizer, const nlohmann::json& expected, bool with_decoding) {
  const auto texts = pipeline_reference()["texts"].get<Strings>();
  for (size_t i = 0; i < texts.size(); ++i) {
    CAPTURE(texts[i]);
    const Encoding row = tokenizer.encode(texts[i], {.offsets = true});
    check_row(row, expected["texts"][i]);
    if (!with_decoding) continue;
    CHECK(tokenizer.decode(row.ids) == expected["texts"][i]["decoded"].get<std::string>());
  }
}

void check_pair(const Tokenizer& tokenizer, const nlohmann::json& expected) {
  const auto pair = pipeline_reference()["pair"].get<Strings>();
  const Encoding row = tokenizer.encode_pair(pair[0], pair[1], {.max_length = 13, .offsets = true});
  check_row(row, expected["pair"]);
  CHECK(row.type_ids == expected["pair"]["types"].get<Ids>());
  CHECK(row.sequence_ids == expected["pair"]["sequences"].get<Ids>());
}

Tokenizer patched_pipeline(const std::string& name, const std::string& patch) {
  auto description = parse_file(fixture("tokenizers/" + name) / "tokenizer.json");
  description.merge_patch(nlohmann::json::parse(patch));
  return load_description(description);
}

std::string repeated(const std::string& text, int count) {
  std::string result;
  for (int i = 0; i < count; ++i) result += text;
  return result;
}

}  // namespace

TEST_CASE("ids, offsets, words and decoded text are those of tokenizers", "[tokenizer]") {
  for_each_pipeline([](const Tokenizer& tokenizer, const nlohmann::json& expected) {
    check_texts(tokenizer, expected, true);
    check_pair(tokenizer, expected);
    if (!expected.contains("generated")) return;
    check_digests(tokenizer, pipeline_reference()["generated"], expected["generated"]);
    IdDigest digest;
    digest.add(tokenizer
                   .encode(repeated("thethe", 700) + repeated("a", 1501) + repeated("....", 300) +
                           repeated("ingerest", 200))
                   .ids);
    CHECK(digest.value == expected["long"].get<uint64_t>());
  });
}

TEST_CASE("each stage does what it does in tokenizers", "[tokenizer]") {
  auto texts = pipeline_reference()["texts"].get<Strings>();
  for (const auto& text : pipeline_reference()["generated"]) texts.push_back(text);
  for (const auto& each : expected_ids("stages")) {
    CAPTURE(each["folder"], each["patches"].dump());
    auto description =
        parse_file(fixture("tokenizers") / each["folder"].get<std::string>() / "tokenizer.json");
    for (const auto& patch : each["patches"]) description.merge_patch(patch);
    check_digests(load_description(description), texts, each["digests"]);
  }
}

TEST_CASE("a folder's settings leave its pipeline as it is, and so does saving", "[tokenizer]") {
  for (const auto& [name, expected] : pipeline_reference()["cases"].items()) {
    CAPTURE(name);
    const auto original = load_tokenizer(fixture(name));
    const TempDir folder;
    original->save(folder.path());
    const auto saved = load_tokenizer(folder.path());
    for (const auto& tokenizer : {original, saved}) {
      check_texts(*tokenizer, expected, !name.ends_with("clip"));
      check_pair(*tokenizer, expected);
    }
    CHECK(saved->tokens() == original->tokens());
    CHECK(saved->pad_id() == original->pad_id());
    CHECK(saved->end_id() == original->end_id());
    CHECK(saved->special_tokens().pad == original->special_tokens().pad);
  }
}

TEST_CASE("a saved folder names a class only if that class builds its stages", "[tokenizer]") {
  const auto settings = [](const std::string& name) {
    const TempDir folder;
    tiny_pipeline(name).save(folder.path());
    return parse_file(folder / "tokenizer_config.json");
  };
  CHECK(settings("roberta")["tokenizer_class"] == "RobertaTokenizer");
  CHECK(settings("smollm")["tokenizer_class"] == "PreTrainedTokenizerFast");
  CHECK(settings("llama3")["chat_template"] == "{{ 1 }}");
}

TEST_CASE("words that are already split get their leading space", "[tokenizer]") {
  const auto words = pipeline_reference()["words"].get<Strings>();
  for_each_pipeline([&](const Tokenizer& tokenizer, const nlohmann::json& expected) {
    const Encoding row = tokenizer.encode_words(words);
    CHECK(row.ids == expected["words"]["ids"].get<Ids>());
    CHECK(row.word_ids == expected["words"]["words"].get<Ids>());
    // So a word has the tokens that it has inside a text.
    const Ids in_text = bare_ids(tokenizer, "a the cat");
    const Ids split = tokenizer.encode_words({"the", "cat"}, {.add_special_tokens = false}).ids;
    REQUIRE(split.size() < in_text.size());
    CHECK(std::equal(split.rbegin(), split.rend(), in_text.rbegin()));
  });

  const Tokenizer roberta = tiny_pipeline("roberta");
  const Encoding pair = roberta.encode_word_pair({"the", "a", "the"}, {"a"}, {.max_length = 7});
  CHECK(roberta.ids_to_tokens(pair.ids) ==
        Strings{"<s>", "Ġthe", "Ġa", "</s>", "</s>", "Ġa", "</s>"});
  CHECK(pair.word_ids == Ids{-1, 0, 1, -1, -1, 0, -1});
  CHECK(pair.sequence_ids == Ids{-1, 0, 0, -1, -1, 1, -1});
  CHECK(flat_offsets(pair) == Ids{0, 0, 0, 3, 0, 1, 0, 0, 0, 0, 0, 1, 0, 0});
}

TEST_CASE("add_prefix_space makes a text start like a split word, also once saved", "[tokenizer]") {
  for (const auto& entry : pipeline_reference()["cases"].items()) {
    CAPTURE(entry.key());
    const Ids expected = load_tokenizer(fixture(entry.key()))->encode_words({"the", "a12"}).ids;
    const TempDir folder;
    load_tokenizer(fixture(entry.key()), {.add_prefix_space = true})->save(folder.path());
    const auto saved = load_tokenizer(folder.path());
    CHECK(saved->encode("the a12").ids == expected);
    CHECK(saved->encode_words({"the", "a12"}).ids == expected);
  }
  const Tokenizer roberta = tiny_pipeline("roberta", {.add_prefix_space = true});
  CHECK(flat_offsets(roberta.encode("the a", {.offsets = true})) == Ids{0, 0, 0, 3, 4, 5, 0, 0});
}

TEST_CASE("offsets count the bytes of the input, whatever they are", "[tokenizer]") {
  const Tokenizer bert = tiny_tokenizer("tiny-bert");
  CHECK(flat_offsets(bert.encode("\xff\xfe cat", {.offsets = true})) == Ids{0, 0, 3, 6, 0, 0});
  CHECK(flat_offsets(bert.encode(
            "a cat", {.max_length = 3, .truncation_side = Side::left, .offsets = true})) ==
        Ids{0, 0, 2, 5, 0, 0});
  CHECK(bert.encode("a cat").offsets.empty());
  CHECK_FAILS(bert.encode_ids({7}, {.offsets = true}), "ids have no offsets");

  for_each_pipeline([](const Tokenizer& tokenizer, const nlohmann::json& /*expected*/) {
    std::mt19937 generator(0);
    for (int round = 0; round < 100; ++round) {
      std::string bytes(generator() % 30, ' ');
      for (char& byte : bytes) byte = generator() % 4 == 0 ? ' ' : static_cast<char>(generator());
      const Encoding row = tokenizer.encode(bytes, {.offsets = true});
      CHECK(std::ranges::all_of(row.offsets, [&](Offsets span) {
        return span.begin >= 0 && span.begin <= span.end && span.end <= std::ssize(bytes);
      }));
    }
  });
}

TEST_CASE("ignore_merges keeps a word whole that is a token", "[tokenizer]") {
  CHECK(tiny_pipeline("llama3").tokenize(" zebra") == Strings{"Ġzebra"});
  const Tokenizer merging = patched_pipeline("llama3", R"({"model": {"ignore_merges": false}})");
  CHECK(merging.tokenize(" zebra").size() > 1);
}

TEST_CASE("BPE applies no padding or truncation from its file", "[tokenizer]") {
  const Tokenizer tokenizer = patched_pipeline(
      "modernbert", R"({"truncation": {"max_length": 4, "strategy": "LongestFirst"},
                        "padding": {"strategy": {"Fixed": 128}}})");
  check_texts(tokenizer, pipeline_reference()["cases"]["tokenizers/modernbert"], true);
}

TEST_CASE("a megabyte without a space has the tokens of its parts", "[tokenizer]") {
  const Tokenizer tokenizer = tiny_pipeline(GENERATE("gpt2", "gemma"));
  const Ids once = bare_ids(tokenizer, "xthingerq");
  const Ids all = bare_ids(tokenizer, repeated("xthingerq", 120'000));
  REQUIRE(all.size() == 120'000 * once.size());
  size_t at = 0;
  CHECK(std::ranges::all_of(all, [&](int64_t id) { return id == once[at++ % once.size()]; }));
}

TEST_CASE("the roles of special tokens come from the settings, else their names", "[tokenizer]") {
  const Tokenizer gpt2 = tiny_pipeline("gpt2");
  CHECK(gpt2.special_tokens().pad.empty());
  CHECK(gpt2.end_id() == gpt2.find("<|endoftext|>"));
  const TokenBatch batch = gpt2.encode_batch({"<|endoftext|>"}, {}, {.length = 2});
  CHECK_SAME(batch.input_ids, torch::full({1, 2}, *gpt2.end_id(), torch::kLong));
  CHECK_SAME(batch.attention_mask, torch::tensor({{1, 0}}));
  CHECK(tiny_pipeline("gpt2", {.special_tokens = {.pad = "<pad>"}}).pad_id() == gpt2.size());

  const Tokenizer gemma = tiny_pipeline("gemma");
  CHECK(gemma.ids_to_tokens({gemma.pad_id(), *gemma.end_id()}) == Strings{"<pad>", "<eos>"});
  const Tokenizer modernbert = tiny_pipeline("modernbert");
  CHECK(modernbert.end_id() == modernbert.find("[SEP]"));
  CHECK_FAILS(modernbert.token_to_id("no such token"), "nor an unknown token");
}

TEST_CASE("a token that takes over a role takes its place around a text", "[tokenizer]") {
  Tokenizer llama = tiny_pipeline("llama", {.special_tokens = {.bos = "<start>"}});
  CHECK(llama.ids_to_tokens(llama.encode("").ids) == Strings{"<start>"});
  CHECK_FAILS(llama.remove_tokens({"<start>"}), "that the tokenizer needs");

  Tokenizer modernbert = tiny_pipeline("modernbert");
  modernbert.remove_tokens({"  "});
  CHECK(modernbert.ids_to_tokens(modernbert.encode("").ids) == Strings{"[CLS]", "[SEP]"});
}

TEST_CASE("text from strangers spells no special token", "[tokenizer]") {
  const Tokenizer tokenizer = tiny_pipeline(GENERATE("gpt2", "llama", "gemma", "deberta"));
  const std::string end = tokenizer.id_to_token(*tokenizer.end_id());
  CHECK(std::ranges::count(bare_ids(tokenizer, end), *tokenizer.end_id()) == 1);
  const Ids ids =
      tokenizer.encode(end, {.add_special_tokens = false, .split_special_tokens = true}).ids;
  CHECK(std::ranges::count(ids, *tokenizer.end_id()) == 0);
}

TEST_CASE("any unigram model draws splits that spell the text", "[tokenizer]") {
  const Tokenizer tokenizer = tiny_pipeline("deberta");
  const auto nbest = GENERATE(std::optional<int64_t>(), std::optional<int64_t>(8));
  const std::string text = "the river ☃ thaws";
  torch::manual_seed(0);
  std::set<Ids> seen;
  for (int i = 0; i < 200; ++i) {
    const Ids ids = tokenizer.encode(text, {.sampling = Sampling{0, nbest}}).ids;
    if (!seen.insert(ids).second) continue;
    CHECK(tokenizer.decode(ids, {.skip_special_tokens = true}) == text);
  }
  CHECK((nbest ? seen.size() == 8 : seen.size() > 8));
  CHECK_FAILS(tiny_pipeline("gpt2").encode("a", {.sampling = Sampling{}}), "is BPE");
}

TEST_CASE("a stage that thaw lacks is refused by name", "[tokenizer]") {
  const std::string stage =
      GENERATE("normalizer", "pre_tokenizer", "model", "post_processor", "decoder");
  CHECK_FAILS(patched_pipeline("gpt2", "{\"" + stage + R"(": {"type": "Novel"}})"),
              "is \"Novel\", which is not supported");
  CHECK_FAILS(patched_pipeline("gpt2", "{\"" + stage + R"(": {"type": "Novel"}})"),
              stage + ".type in ");
}

TEST_CASE("a stage with bad settings is refused with its place", "[tokenizer]") {
  const auto with = [](const std::string& patch) { return patched_pipeline("gemma", patch); };
  CHECK_FAILS(with(R"({"pre_tokenizer": {"type": "Sequence",
                                         "pretokenizers": [{"type": "UnicodeScripts"}]}})"),
              "pre_tokenizer.pretokenizers.0.type in");
  CHECK_FAILS(with(R"({"pre_tokenizer": {"behavior": "Shuffled"}})"), "\"Shuffled\"");
  CHECK_FAILS(with(R"({"pre_tokenizer": {"pattern": {"Regex": "(a"}}})"), "not a regular expr");
  CHECK_FAILS(with(R"({"model": {"dropout": 0.1}})"), "model.dropout in");
  CHECK_FAILS(with(R"({"model": {"merges": ["a b c"]}})"), "entry 0 of model.merges");
  CHECK_FAILS(with(R"({"model": {"merges": [["w", "w"]]}})"), "needs the token \"ww\"");
  CHECK_FAILS(with(R"({"post_processor": {"special_tokens": {"<bos>": {"ids": [9999]}}}})"),
              "an id below");
  CHECK_FAILS(with(R"({"post_processor": {"single": []}})"), "A once");
  CHECK_FAILS(with(R"({"post_processor": {"pair": []}})").encode_pair("a", "b"), "lacks A or B");
}

TEST_CASE("stages that would never finish are stopped", "[tokenizer]") {
  const Tokenizer backtracking =
      patched_pipeline("gemma", R"({"pre_tokenizer": {"pattern": {"Regex": "(b|bb)+\\1c"}}})");
  CHECK_FAILS(backtracking.encode(repeated("b", 60) + "-c"), "gave up on a text");

  const Tokenizer quadratic =
      patched_pipeline("gpt2", R"({"normalizer": {"type": "Replace", "content": "",
                                                  "pattern": {"Regex": "\\s+$"}}})");
  CHECK(quadratic.decode(bare_ids(quadratic, repeated(" ", 2000) + "a ")).size() == 2001);

  const std::string doubling =
      R"({"type": "Replace", "pattern": {"String": "b"}, "content": "bb"})";
  const Tokenizer growing =
      patched_pipeline("gemma", R"({"normalizer": {"type": "Sequence", "normalizers": [)" +
                                    repeated(doubling + ",", 60) + doubling + "]}}");
  CHECK_FAILS(growing.encode("b"), "more than 64 times as long");
}

TEST_CASE("a large batch has the rows of its texts, and passes on their errors", "[tokenizer]") {
  const Tokenizer tokenizer = tiny_pipeline("llama3");
  auto texts = pipeline_reference()["generated"].get<Strings>();
  std::vector<Encoding> rows;
  for (const std::string& text : texts) rows.push_back(tokenizer.encode(text));
  CHECK_SAME(tokenizer.encode_batch(texts).input_ids, tokenizer.pad(rows).input_ids);

  Strings seconds(texts.size());
  seconds.back() = repeated("a ", 20);
  const EncodeOptions options{.max_length = 9, .truncation = Truncation::only_first};
  CHECK_FAILS(tokenizer.encode_pair_batch(texts, seconds, options), "only the other may be cut");
}

TEST_CASE("threads share a pipeline", "[tokenizer]") {
  const Tokenizer tokenizer = tiny_pipeline("llama3");
  const auto texts = pipeline_reference()["generated"].get<Strings>();
  const torch::Tensor expected = tokenizer.encode_batch(texts).input_ids;
  std::atomic<int> wrong = 0;
  std::vector<std::thread> threads(4);
  for (std::thread& thread : threads) {
    thread =
        std::thread([&] { wrong += !tokenizer.encode_batch(texts).input_ids.equal(expected); });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(wrong == 0);
}
