#include <random>

#include <thaw/text/tokenizer.h>

#include "text/tokenizer_support.h"

using namespace thaw::testing;
using namespace thaw::text;

namespace {

void check_batch(const TokenBatch& batch, const nlohmann::json& expected) {
  const auto check = [&](const torch::Tensor& actual, const std::string& key) {
    CAPTURE(key);
    std::vector<torch::Tensor> rows;
    for (const auto& row : expected.at(key)) rows.push_back(torch::tensor(row.get<Ids>()));
    CHECK(actual.scalar_type() == torch::kLong);
    CHECK_SAME(actual, torch::stack(rows));
  };
  check(batch.input_ids, "input_ids");
  check(batch.attention_mask, "attention_mask");
  check(batch.token_type_ids, "token_type_ids");
  check(batch.special_tokens_mask, "special_tokens_mask");
}

}  // namespace

TEST_CASE("ids, tokens, masks and decoded text are those of transformers", "[tokenizer]") {
  const std::string name = GENERATE("tiny-bert", "tiny-xlm-roberta");
  const Tokenizer tokenizer = tiny_tokenizer(name);
  check_reference_ids(tokenizer, name);
  const auto expected = expected_ids(name);
  for (const auto& single : expected["singles"]) {
    const auto text = single["text"].get<std::string>();
    const auto ids = single["ids"].get<Ids>();
    CAPTURE(name, text);
    // transformers spells an unknown SentencePiece token as it stood in the text.
    CHECK(tokenizer.tokens_to_ids(tokenizer.tokenize(text)) ==
          tokenizer.tokens_to_ids(single["tokens"].get<Strings>()));
    CHECK(tokenizer.decode(ids) == single["decoded"].get<std::string>());
    CHECK(tokenizer.decode(ids, {.skip_special_tokens = true}) ==
          single["plain"].get<std::string>());
    CHECK(tokenizer.special_tokens_mask(ids) == single["mask"].get<Ids>());
  }
}

TEST_CASE("WordPiece follows its config on case, accents and Chinese", "[tokenizer]") {
  const auto expected = expected_ids("bert-settings");
  for (const auto& entry : expected["cases"]) {
    const TempDir folder;
    copy_tiny_files("tiny-bert", {"vocab.txt"}, folder);
    folder.write("tokenizer_config.json", entry[0].dump());
    const auto tokenizer = load_tokenizer(folder.path());
    for (size_t i = 0; i < expected["texts"].size(); ++i) {
      CAPTURE(entry[0].dump(), expected["texts"][i].dump());
      CHECK(tokenizer->encode(expected["texts"][i].get<std::string>()).ids ==
            entry[1][i].get<Ids>());
    }
  }
  CHECK(tiny_tokenizer("tiny-bert").tokenize("Schön") == Strings{"schon"});
  CHECK(tiny_tokenizer("tiny-bert", {.lowercase = false}).tokenize("schön") == Strings{"[UNK]"});
}

TEST_CASE("XLM-RoBERTa has fairseq's ids", "[tokenizer]") {
  const Tokenizer tokenizer = tiny_tokenizer("tiny-xlm-roberta");
  const int64_t mask = tokenizer.size() - 1;
  CHECK(tokenizer.tokens_to_ids({"<s>", "<pad>", "</s>", "<unk>", "<mask>", "no such piece"}) ==
        Ids{0, 1, 2, 3, mask, 3});
  CHECK_FALSE(tokenizer.find("no such piece"));
  CHECK(bare_ids(tokenizer, "☃") == Ids{tokenizer.token_to_id("▁"), 3});
  CHECK(tokenizer.tokenize("the <mask>") == Strings{"▁the", "<mask>"});

  const Encoding pair = tokenizer.encode_id_pair({7, 8}, {9});
  CHECK(pair.ids == Ids{0, 7, 8, 2, 2, 9, 2});
  CHECK(pair.type_ids == Ids(7, 0));
  CHECK(pair.special_tokens_mask == Ids{1, 0, 0, 1, 1, 0, 1});
  CHECK(tokenizer.encode_ids({7, 8, 9}, {.max_length = 4}).ids == Ids{0, 7, 8, 2});
}

TEST_CASE("tokens and ids convert both ways", "[tokenizer]") {
  Tokenizer tokenizer = tiny_tokenizer(GENERATE("tiny-bert", "tiny-xlm-roberta"));
  tokenizer.add_tokens({"<extra>"});
  Ids all(tokenizer.size());
  std::iota(all.begin(), all.end(), 0);
  CHECK(tokenizer.tokens_to_ids(tokenizer.tokens()) == all);
  CHECK(tokenizer.ids_to_tokens(all) == tokenizer.tokens());
  CHECK(tokenizer.id_to_token(all.back()) == "<extra>");
  CHECK_FAILS(tokenizer.id_to_token(-1), "the id -1 is outside the vocabulary");
  CHECK_FAILS(tokenizer.decode({tokenizer.size()}), "outside the vocabulary");
  CHECK_FAILS(tokenizer.encode_id_pair({1}, {-100}), "the id -100");
}

TEST_CASE("pairs are cut as the fast tokenizers cut them", "[tokenizer]") {
  const std::string name = GENERATE("tiny-bert", "tiny-xlm-roberta");
  const Tokenizer tokenizer = tiny_tokenizer(name);
  const std::map<std::string, Truncation> strategies = {
      {"longest_first", Truncation::longest_first},
      {"only_first", Truncation::only_first},
      {"only_second", Truncation::only_second}};
  const auto expected = expected_ids(name);
  for (const auto& entry : expected["truncations"]) {
    CAPTURE(name, entry.dump());
    const auto first = entry[0].get<std::string>();
    const auto second = entry[1].get<std::string>();
    const EncodeOptions options{.max_length = entry[2].get<int64_t>(),
                                .truncation = strategies.at(entry[3].get<std::string>()),
                                .truncation_side = entry[4] == "left" ? Side::left : Side::right};
    if (entry[5].is_null()) {
      CHECK_FAILS(tokenizer.encode_pair(first, second, options), "only the other may be cut");
    } else {
      CHECK(tokenizer.encode_pair(first, second, options).ids == entry[5].get<Ids>());
    }
  }
}

TEST_CASE("a row is never longer than asked", "[tokenizer]") {
  const Tokenizer tokenizer = tiny_tokenizer("tiny-bert");
  for (int64_t limit = 3; limit < 14; ++limit) {
    for (int64_t a = 0; a < 7; ++a) {
      for (int64_t b = 0; b < 7; ++b) {
        const auto row = tokenizer.encode_id_pair(Ids(a, 9), Ids(b, 9), {.max_length = limit});
        CHECK(std::ssize(row.ids) == std::min(limit, a + b + 3));
      }
    }
  }
  CHECK_FAILS(tokenizer.encode_pair("a", "b", {.max_length = 2}), "special tokens alone take 3");
  CHECK_FAILS(tokenizer.encode("a", {.max_length = -1}), "max_length is -1");
  CHECK_FAILS(tokenizer.encode("a b", {.max_length = 3, .truncation = Truncation::only_second}),
              "only the other may be cut");

  std::string text;
  for (int i = 0; i < 200; ++i) text += "cat ";
  CHECK(tokenizer.encode(text).ids.size() == 202);
  CHECK(tokenizer.encode(text, {.max_length = tokenizer.max_length()}).ids.size() == 128);
}

TEST_CASE("batches are padded as transformers pads them", "[tokenizer]") {
  const std::string name = GENERATE("tiny-bert", "tiny-xlm-roberta");
  const Tokenizer tokenizer = tiny_tokenizer(name);
  const auto expected = expected_ids(name)["batches"];
  const auto firsts = expected["firsts"].get<Strings>();
  const auto seconds = expected["seconds"].get<Strings>();
  check_batch(tokenizer.encode_batch(firsts), expected["longest"]);
  check_batch(tokenizer.encode_pair_batch(firsts, seconds, {.max_length = 11}), expected["pairs"]);
  check_batch(tokenizer.encode_batch(firsts, {}, {.length = 20}), expected["fixed"]);
  check_batch(tokenizer.encode_batch(firsts, {}, {.multiple_of = 8, .side = Side::left}),
              expected["left"]);
  check_batch(tokenizer.encode_pair_batch(firsts, seconds, {.add_special_tokens = false}),
              expected["bare"]);

  CHECK(tokenizer.encode_batch({}).input_ids.numel() == 0);
  CHECK(tokenizer.encode_batch(firsts, {}, {.device = torch::kMeta}).attention_mask.is_meta());
  CHECK_SAME(tokenizer.pad({{.ids = {5, 6}}, {.ids = {7}}}).attention_mask,
             torch::tensor({{1, 1}, {1, 0}}));
  CHECK_FAILS(tokenizer.encode_batch(firsts, {}, {.length = 3}), "more than the length of 3");
  CHECK_FAILS(tokenizer.encode_batch(firsts, {}, {.multiple_of = 0}), "multiple_of");
  CHECK_FAILS(tokenizer.encode_pair_batch(firsts, {"one"}), "3 first texts and 1 second");
  CHECK_FAILS(tokenizer.pad({{.ids = {5}, .type_ids = {0, 0}}}), "2 entries in its type_ids");
}

TEST_CASE("batches go straight to a GPU", "[tokenizer][cuda]") {
  const torch::Device device = cuda_device();
  const Tokenizer tokenizer = tiny_tokenizer("tiny-bert");
  const TokenBatch batch = tokenizer.encode_batch({"a cat", "dogs run"}, {}, {.device = device});
  CHECK(batch.attention_mask.device() == device);
  CHECK_SAME(batch.input_ids.cpu(), tokenizer.encode_batch({"a cat", "dogs run"}).input_ids);
}

TEST_CASE("added tokens are found as transformers finds them", "[tokenizer]") {
  const std::string name = GENERATE("tiny-bert", "tiny-xlm-roberta");
  const auto expected = expected_ids(name)["added"];
  const Tokenizer original = tiny_tokenizer(name);
  Tokenizer tokenizer = original;
  tokenizer.add_tokens({"<New>", "<Newest>", "cat"});
  tokenizer.add_tokens({"thaw"}, {.single_word = true});
  tokenizer.add_tokens({"<Sys>"}, {.special = true});
  CHECK(tokenizer.size() == expected["size"].get<int64_t>());
  for (const auto& entry : expected["cases"]) {
    CAPTURE(name, entry.dump());
    CHECK(tokenizer.encode(entry[0].get<std::string>()).ids == entry[1].get<Ids>());
  }
  CHECK(tokenizer.decode(bare_ids(tokenizer, "<Sys> <New>"), {.skip_special_tokens = true}) ==
        "<New>");
  CHECK_FALSE(original.find("<New>"));

  tokenizer.remove_tokens({"<New>"});
  CHECK(bare_ids(tokenizer, "<Newest>") == Ids{original.size()});
  tokenizer.remove_tokens({"<Newest>", "cat", "thaw", "<Sys>"});
  CHECK(tokenizer.tokens() == original.tokens());
  check_reference_ids(tokenizer, name);
}

TEST_CASE("a bad token is refused and none is added", "[tokenizer]") {
  Tokenizer tokenizer = tiny_tokenizer("tiny-bert");
  CHECK_FAILS(tokenizer.add_tokens({"<a>", ""}), "empty or blank");
  CHECK_FAILS(tokenizer.add_tokens({"<a>", "\xff"}), "not UTF-8");
  CHECK_FAILS(tokenizer.add_tokens({"<a>", std::string(1025, 'x')}), "the limit is 1024");
  CHECK_FAILS(tokenizer.add_tokens({"<a>", "<A>"}), "the same as the added token \"<a>\"");
  CHECK_FAILS(tokenizer.add_tokens({"<a>", "\u200b"}), "nothing is left");
  CHECK_FALSE(tokenizer.find("<a>"));
  CHECK_FAILS(tokenizer.remove_tokens({"cat"}), "not an added token");
  CHECK_FAILS(tokenizer.remove_tokens({"[SEP]"}), "that the tokenizer needs");
}

TEST_CASE("special tokens can be overridden", "[tokenizer]") {
  const std::string name = GENERATE("tiny-bert", "tiny-xlm-roberta");
  const auto expected = expected_ids(name)["overridden"];
  const Tokenizer tokenizer = tiny_tokenizer(
      name, {.special_tokens = {.cls = "<c>", .sep = "<e>", .pad = "<p>", .mask = "<m>"}});
  const auto ids = expected["ids"].get<Ids>();
  CHECK(tokenizer.size() == expected["size"].get<int64_t>());
  CHECK(tokenizer.tokens_to_ids({"<c>", "<e>", "<p>", "<m>"}) == ids);
  CHECK(tokenizer.special_tokens().mask == "<m>");
  CHECK_SAME(tokenizer.encode_batch({"<m>"}, {}, {.length = 4}).input_ids[0],
             torch::tensor({ids[0], ids[3], ids[1], ids[2]}));

  const Tokenizer other_unk = tiny_tokenizer(name, {.special_tokens = {.unk = "<?>"}});
  CHECK(other_unk.tokenize("☃").back() == "<?>");
}

TEST_CASE("special tokens in the text can be treated as characters", "[tokenizer]") {
  const Tokenizer tokenizer = tiny_tokenizer(GENERATE("tiny-bert", "tiny-xlm-roberta"));
  const std::string text = "a " + tokenizer.special_tokens().sep + " b";
  const auto count_special = [&](const EncodeOptions& options) {
    return std::ranges::count(tokenizer.special_tokens_mask(tokenizer.encode(text, options).ids),
                              1);
  };
  CHECK(count_special({}) == 3);
  CHECK(count_special({.split_special_tokens = true}) == 2);
}

TEST_CASE("splits are drawn with SentencePiece's probabilities", "[tokenizer]") {
  const Tokenizer tokenizer = tiny_tokenizer("tiny-xlm-roberta");
  const auto expected = expected_ids("sampling");
  const auto text = expected["text"].get<std::string>();
  auto splits = expected["splits"].get<std::vector<std::pair<Ids, double>>>();
  const auto nbest = GENERATE(std::optional<int64_t>(), std::optional<int64_t>(3));
  REQUIRE(splits.size() > 3);
  splits.resize(nbest.value_or(splits.size()));
  const EncodeOptions options{.add_special_tokens = false,
                              .sampling = Sampling{expected["alpha"].get<double>(), nbest}};
  const auto draw = [&](int count) {
    torch::manual_seed(0);
    std::map<Ids, int> seen;
    for (int i = 0; i < count; ++i) ++seen[tokenizer.encode(text, options).ids];
    return seen;
  };
  constexpr int draws = 10'000;
  auto seen = draw(draws);
  double total = 0;
  for (const auto& split : splits) total += split.second;
  for (const auto& [ids, weight] : splits) {
    const double mean = draws * weight / total;
    CHECK(std::abs(seen[ids] - mean) < 4 * std::sqrt(mean));
  }
  CHECK(seen.size() == splits.size());
  CHECK(draw(50) == draw(50));
}

TEST_CASE("sampling options are checked", "[tokenizer]") {
  const Tokenizer tokenizer = tiny_tokenizer("tiny-xlm-roberta");
  CHECK(tokenizer.encode("the cat", {.sampling = Sampling{.nbest = 1}}).ids ==
        tokenizer.encode("the cat").ids);
  CHECK(tokenizer.encode(" <mask> ", {.sampling = Sampling{}}).ids.size() == 3);
  CHECK_FAILS(tokenizer.encode("a", {.sampling = Sampling{.alpha = -1}}), "alpha");
  CHECK_FAILS(tokenizer.encode("a", {.sampling = Sampling{.nbest = 513}}), "from 1 to 512");
  CHECK_FAILS(tiny_tokenizer("tiny-bert").encode("a", {.sampling = Sampling{}}), "is WordPiece");
}

TEST_CASE("bytes that are not UTF-8 count as U+FFFD", "[tokenizer]") {
  Tokenizer tokenizer = tiny_tokenizer(GENERATE("tiny-bert", "tiny-xlm-roberta"));
  tokenizer.add_tokens({"é"}, {.single_word = true});
  CHECK(tokenizer.encode("ca\xfft \xed\xa0\x80 a\xe4\xbd").ids ==
        tokenizer.encode("ca\uFFFDt \uFFFD\uFFFD\uFFFD a\uFFFD\uFFFD").ids);
  std::mt19937 generator(0);
  for (int round = 0; round < 500; ++round) {
    std::string bytes(generator() % 40, '\0');
    for (char& byte : bytes) byte = static_cast<char>(generator());
    const std::string decoded = tokenizer.decode(tokenizer.encode(bytes).ids);
    CHECK_NOTHROW(nlohmann::json(decoded).dump());  // Which refuses invalid UTF-8.
  }
}

TEST_CASE("a long line gives the ids of its sentences", "[tokenizer]") {
  const Tokenizer tokenizer = tiny_tokenizer(GENERATE("tiny-bert", "tiny-xlm-roberta"));
  const std::string sentence = "The river freezes, schön: 你好 ☃. ";
  const Ids once = bare_ids(tokenizer, sentence);
  std::string line;
  Ids expected;
  for (int i = 0; i < 3000; ++i) {
    line += sentence;
    expected.insert(expected.end(), once.begin(), once.end());
  }
  CHECK(std::ranges::equal(bare_ids(tokenizer, line), expected));
}

TEST_CASE("threads share a tokenizer", "[tokenizer]") {
  const Tokenizer tokenizer = tiny_tokenizer(GENERATE("tiny-bert", "tiny-xlm-roberta"));
  const auto texts = expected_ids("bert-settings")["texts"].get<Strings>();
  const torch::Tensor expected = tokenizer.encode_batch(texts).input_ids;
  std::atomic<int> wrong = 0;
  std::vector<std::thread> threads(4);
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      for (int i = 0; i < 50; ++i)
        wrong += !tokenizer.encode_batch(texts).input_ids.equal(expected);
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(wrong == 0);
}
