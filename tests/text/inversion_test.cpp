#include <thaw/core/tree.h>
#include <thaw/formats/read.h>
#include <thaw/text/encoder.h>
#include <thaw/text/textual_inversion.h>

#include "text/inversion_support.h"

using namespace thaw::testing;
using namespace thaw::text;

namespace {

std::filesystem::path embedding_file(const std::string& name) {
  return fixture("textual_inversion/" + name);
}

/// A tokenizer of the user's own: one token for each word.
class Words : public Vocabulary {
 public:
  int64_t size() const override { return std::ssize(words); }
  std::optional<int64_t> find(std::string_view token) const override {
    const auto found = std::ranges::find(words, token);
    if (found == words.end()) return std::nullopt;
    return found - words.begin();
  }
  void add_tokens(const Strings& tokens) override {
    words.insert(words.end(), tokens.begin(), tokens.end());
  }
  void remove_tokens(const Strings& tokens) override {
    for (const std::string& token : tokens) std::erase(words, token);
  }

  Strings words = {"a", "photo", "of"};
};

}  // namespace

TEST_CASE("tokens, rows and prompts are those of diffusers", "[inversion]") {
  const std::string model = GENERATE("tiny-bert", "tiny-xlm-roberta");
  const auto cases = parse_file(embedding_file("expected.json"));
  const auto rows = thaw::read_state_dict(embedding_file("expected.safetensors"));
  Tokenizer tokenizer = tiny_tokenizer(model);
  Encoder encoder = load_encoder(tiny_folder(model));
  const torch::Tensor table = encoder->word_embeddings()->weight;
  const torch::Tensor original = table.detach().clone();
  for (const auto& [name, expected] : cases.items()) {
    CAPTURE(model, name);
    const auto& given = expected["options"];
    InversionOptions options{.subfolder = given.value("subfolder", ""),
                             .file_name = given.value("weight_name", "")};
    const auto token = given.value("token", nlohmann::json(""));
    if (token.is_array()) options.tokens = token.get<Strings>();
    if (token.is_string()) options.token = token.get<std::string>();
    std::vector<InversionSource> sources;
    for (const auto& file : expected["sources"]) {
      sources.emplace_back(embedding_file(file.get<std::string>()));
    }
    CHECK(load_textual_inversions(sources, tokenizer, *encoder, options) ==
          expected["tokens"].get<Strings>());
    CHECK_SAME(table, torch::cat({original, rows.at(name)}));
    CHECK(encoder->config().vocab_size == tokenizer.size());
    const auto prompt = expected["prompt"].get<std::string>();
    CHECK(tokenizer.encode(prompt).ids == expected[model].get<Ids>());
    const torch::Tensor ids = tokenizer.encode_batch({prompt}).input_ids;
    CHECK_SAME(encoder->forward({.input_ids = ids}).last_hidden_state,
               encoder->forward({.inputs_embeds = table.index({ids})}).last_hidden_state);

    unload_textual_inversion(tokenizer, encoder);
    CHECK_SAME(table, original);
    CHECK(tokenizer.size() == original.size(0));
  }
}

TEST_CASE("a layout without a token is named after its file", "[inversion]") {
  Words words;
  torch::nn::Embedding table(3, 32);
  CHECK(load_textual_inversion(embedding_file("sketch.safetensors"), words, table) ==
        Strings{"sketch", "sketch_1"});
  CHECK(load_textual_inversion(embedding_file("unnamed.pt"), words, table) ==
        Strings{"unnamed", "unnamed_1"});

  const auto xl = embedding_file("xl.safetensors");
  CHECK_FAILS(load_textual_inversion(xl, words, table), "choose one with the option `part`");
  CHECK_FAILS(load_textual_inversion(xl, words, table, {.part = "clip"}), "has no part \"clip\"");
  CHECK(load_textual_inversion(xl, words, table, {.part = "clip_l"}) == Strings{"xl", "xl_1"});
  Words second_words;
  torch::nn::Embedding second_table(3, 8);
  load_textual_inversion(xl, second_words, second_table, {.part = "clip_g"});
  CHECK_SAME(table->weight.slice(0, 7), thaw::read_state_dict(xl).at("clip_l"));
  CHECK_SAME(second_table->weight.slice(0, 3), thaw::read_state_dict(xl).at("clip_g"));
}

TEST_CASE("a subfolder wins over the files above it", "[inversion]") {
  Words words;
  torch::nn::Embedding table(3, 32);
  CHECK(load_textual_inversion(embedding_file("concept"), words, table, {.subfolder = "old"}) ==
        Strings{"<old>", "<old>_1"});
}

TEST_CASE("a placeholder is expanded once", "[inversion]") {
  Tokenizer tokenizer = tiny_tokenizer(GENERATE("tiny-bert", "tiny-xlm-roberta"));
  const int64_t id = tokenizer.size();
  torch::nn::Embedding table(id, 4);
  load_textual_inversions({thaw::StateDict{{"<a>", torch::randn({3, 4})}}, torch::randn({12, 4})},
                          tokenizer, table, {.tokens = {"", "<b>"}});
  const Ids twice = {id, id + 1, id + 2, id, id + 1, id + 2};
  CHECK(bare_ids(tokenizer, "<a> <a>") == twice);
  CHECK(bare_ids(tokenizer, tokenizer.decode(twice)) == twice);
  CHECK(bare_ids(tokenizer, "<b>_10 <a>_1") == Ids{id + 13, id + 1});

  const std::string expanded = tokenizer.expand_placeholders("x <a>, <a> <b>_10");
  CHECK(expanded == "x <a> <a>_1 <a>_2, <a> <a>_1 <a>_2 <b>_10");
  CHECK(tokenizer.expand_placeholders(expanded) == expanded);

  const TempDir folder;
  tokenizer.save(folder.path());
  const auto loaded = load_tokenizer(folder.path());
  CHECK(bare_ids(*loaded, "<a> <a>") == twice);
  CHECK_FAILS(loaded->remove_tokens({"<a>_1"}), "unload_textual_inversion");
  unload_textual_inversion(*loaded, table);
  CHECK(table->weight.size(0) == id);
}

TEST_CASE("any order of loads and unloads keeps each row at its id", "[inversion]") {
  const int64_t spare = GENERATE(0, 3, 40);
  torch::manual_seed(spare);
  std::mt19937 generator(spare);
  Tokenizer tokenizer = tiny_tokenizer("tiny-bert");
  const int64_t base = tokenizer.size();
  torch::nn::Embedding table(base + spare, 4);
  const torch::Tensor original = table->weight.detach().clone();
  std::map<std::string, torch::Tensor> loaded;
  for (int step = 0; step < 60; ++step) {
    const std::string token = "<" + std::to_string(generator() % 4) + ">";
    if (loaded.erase(token) > 0) {
      unload_textual_inversion(tokenizer, table, {.tokens = {token}});
    } else {
      loaded[token] = torch::randn({static_cast<int64_t>(1 + generator() % 3), 4});
      load_textual_inversion(loaded[token], tokenizer, table, {.token = token});
    }
    REQUIRE(table->weight.size(0) == std::max(tokenizer.size(), base + spare));
    CHECK_SAME(table->weight.slice(0, 0, base), original.slice(0, 0, base));
    CHECK_SAME(table->weight.slice(0, tokenizer.size()), original.slice(0, tokenizer.size()));
    for (const auto& [each, vectors] : loaded) {
      CHECK_SAME(table(torch::tensor(bare_ids(tokenizer, each))), vectors);
    }
  }
  unload_textual_inversion(tokenizer, table);
  CHECK_SAME(table->weight, original);
  CHECK(tokenizer.tokens() == tiny_tokenizer("tiny-bert").tokens());
}

TEST_CASE("unloading takes placeholders and nothing else", "[inversion]") {
  Words words;
  torch::nn::Embedding table(3, 4);
  const Strings added = add_placeholder("<a>", words, table, {.vectors = 2});
  words.add_tokens({"own"});
  CHECK_FAILS(unload_textual_inversion(words, table, {.tokens = {"own"}}), "not a placeholder");
  CHECK_FAILS(unload_textual_inversion(words, table, {.tokens = {"<a>_1"}}), "not a placeholder");
  CHECK_FAILS(unload_textual_inversion(words, torch::nn::Embedding(3, 4)), "another encoder");
  unload_textual_inversion(words, table, {.tokens = added});
  CHECK(words.words == Strings{"a", "photo", "of", "own"});
  CHECK(table->weight.size(0) == 3);

  const LogCapture log;
  const torch::Tensor mean = table->weight.mean(0);
  load_textual_inversion(torch::ones(4), words, table, {.token = "<b>"});
  CHECK_SAME(table->weight.slice(0, 3), torch::stack({mean, torch::ones(4)}));
  REQUIRE(log.lines.size() == 1);
  CHECK_THAT(log.lines[0], ContainsSubstring("no rows for the tokenizer's last 1 ids"));
}

TEST_CASE("a refused embedding changes nothing", "[inversion]") {
  Tokenizer tokenizer = tiny_tokenizer("tiny-bert");
  tokenizer.add_tokens({"tok_2", "lone_1", "<taken>"});
  torch::nn::Embedding table(tokenizer.size(), 4);
  table->to(torch::kHalf);
  const Strings tokens = tokenizer.tokens();
  const torch::Tensor original = table->weight.detach().clone();
  const torch::Tensor good = torch::ones({3, 4});
  const auto load = [&](const InversionSource& source, const InversionOptions& options = {}) {
    return load_textual_inversion(source, tokenizer, table, options);
  };
  const auto load_second = [&](const torch::Tensor& vectors, const std::string& token = "<b>") {
    return load_textual_inversions({good, vectors}, tokenizer, table, {.tokens = {"<a>", token}});
  };
  CHECK_FAILS(load_second(good, "cat"), "already has \"cat\"");
  CHECK_FAILS(load_second(good, "tok"), "already has \"tok_2\"");
  CHECK_FAILS(load_second(good[0], "lone"), "already has \"lone_1\"");
  CHECK_FAILS(load_second(good, "<a>"), "given twice");
  CHECK_FAILS(load_second(good, "<a>_2"), "given twice");
  CHECK_FAILS(load_second(good, "<TAKEN>"), "the same as the added token");
  CHECK_FAILS(load_second(good, " "), "empty or blank");
  CHECK_FAILS(load_second(torch::ones(5)), "width 5, but the table's rows have 4");
  CHECK_FAILS(load_second(good * NAN), "not finite.");
  CHECK_FAILS(load_second(good * 1e6), "not finite as Half");
  CHECK_FAILS(load_second(good.to(torch::kLong)), "not floating-point");
  CHECK_FAILS(load_second(good.unsqueeze(0)), "has the shape [1, 3, 4]");
  CHECK_FAILS(load_second(torch::ones({0, 4})), "has the shape [0, 4]");
  CHECK_FAILS(load_second(good[0].expand({4097, 4})), "the limit is 4096");
  CHECK_FAILS(load_second({}), "not a dense tensor");
  CHECK_FAILS(load(good), "names no token");
  CHECK_FAILS(load(thaw::StateDict{{"emb_params", good}}), "names no token");
  CHECK_FAILS(load(thaw::StateDict()), "holds no tensor");
  CHECK_FAILS(load(thaw::StateDict{{"<a>", good}, {"<b>", good}}), "several tensors");
  CHECK_FAILS(load(good, {.tokens = {"<a>", "<b>"}}), "2 tokens for the 3 vectors");
  CHECK_FAILS(load(good, {.token = "<a>", .tokens = {"<b>"}}), "not both");
  CHECK_FAILS(load_textual_inversions({good, good}, tokenizer, table, {.token = "<a>"}),
              "the number of tokens, 1, is not the number of sources, 2");
  CHECK_FAILS(load_textual_inversions({}, tokenizer, table), "nothing to load");
  CHECK_FAILS(load("no/such-concept"), "does not exist");
  CHECK_FAILS(load(tiny_folder("tiny-bert")), "has no file \"learned_embeds.safetensors\" or");
  CHECK_FAILS(add_placeholder("<a>", tokenizer, table, {.vectors = 0}), "vectors must be");
  CHECK_FAILS(add_placeholder("<a>", tokenizer, table, {.initializer = "a cat"}), "not one token");
  CHECK(tokenizer.tokens() == tokens);
  CHECK(tokenizer.placeholders().empty());
  CHECK_SAME(table->weight, original);
}

TEST_CASE("a tokenizer that breaks its interface is rolled back", "[inversion]") {
  struct Backwards : Words {
    void add_tokens(const Strings& tokens) override {
      words.insert(words.end(), tokens.rbegin(), tokens.rend());
    }
  } words;
  torch::nn::Embedding table(3, 4);
  CHECK_FAILS(add_placeholder("<a>", words, table, {.vectors = 2}), "the next id, 3");
  CHECK(words.size() == 3);
  CHECK(table->weight.size(0) == 3);
}

TEST_CASE("the table keeps its dtype, its freezing and its ties", "[inversion]") {
  Words words;
  TiedModel model(3, 4);
  const torch::Tensor bias = model.head->bias.detach().clone();
  const torch::Tensor vectors = torch::randn({2, 4});
  SECTION("frozen, in half precision") {
    model.to(torch::kHalf);
    model.table->weight.set_requires_grad(false);
    load_textual_inversion(vectors, words, model, {.token = "<a>"});
    CHECK(model.table->weight.slice(0, 3).equal(vectors.to(torch::kHalf)));
    CHECK(model.table->weight.scalar_type() == torch::kHalf);
    CHECK_FALSE(model.table->weight.requires_grad());
    CHECK(model.head->weight.is_same(model.table->weight));
  }
  SECTION("trainable, while an old graph lives") {
    const torch::Tensor old = model.forward(torch::tensor({1})).sum();
    old.backward();
    load_textual_inversion(vectors, words, model, {.token = "<a>"});
    model.forward(torch::tensor({4})).sum().backward();
    CHECK(model.table->weight.grad().size(0) == 5);
    CHECK_SAME(model.head->bias, torch::cat({bias, torch::zeros(2)}));
    CHECK_SAME(model.table->clone()->parameters()[0], model.table->weight);
    unload_textual_inversion(words, model);
    CHECK_SAME(model.head->bias, bias);
  }
  SECTION("called in inference mode") {
    {
      const c10::InferenceMode inference;
      load_textual_inversion(vectors, words, model, {.token = "<a>"});
    }
    CHECK_FALSE(model.table->weight.is_inference());
  }
  SECTION("made in inference mode") {
    torch::nn::Embedding table = [] {
      const c10::InferenceMode inference;
      return torch::nn::Embedding(3, 4);
    }();
    load_textual_inversion(vectors, words, table, {.token = "<a>"});
    CHECK(table->weight.slice(0, 3).equal(vectors));
  }
}

TEST_CASE("a Linear that shares the table's memory grows with it", "[inversion]") {
  Words words;
  torch::nn::Embedding table(3, 4);
  torch::nn::Linear head(4, 3);
  head->weight.set_data(table->weight);
  torch::nn::Sequential model(table, head);
  add_placeholder("<a>", words, model);
  CHECK(head->weight.is_alias_of(table->weight));
  CHECK(head->options.out_features() == 4);
  CHECK(model->forward(torch::tensor({3})).size(1) == 4);
}

TEST_CASE("the table is found, or the error says how to name it", "[inversion]") {
  Words words;
  torch::nn::Module model;
  CHECK_FAILS(add_placeholder("<a>", words, model), "has no Embedding");
  model.register_module("places", torch::nn::Embedding(9, 4));
  const auto tokens = model.register_module("tokens", torch::nn::Embedding(3, 4));
  CHECK_FAILS(add_placeholder("<a>", words, model), R"("places.weight", "tokens.weight")");
  CHECK_FAILS(add_placeholder("<a>", words, model, {.table = "token"}), "no table \"token\"");
  add_placeholder("<a>", words, model, {.initializer = "photo", .table = "tokens"});
  CHECK_SAME(tokens->weight[3], tokens->weight[1]);
}

TEST_CASE("a TorchScript encoder takes new rows after it has run", "[inversion]") {
  Words words;
  torch::jit::Module encoder = scripted_encoder(3, 4);
  const auto run = [&](int64_t id) { return encoder.forward({torch::tensor({id})}).toTensor()[0]; };
  for (int i = 0; i < 3; ++i) run(0);
  const torch::Tensor vectors = torch::randn({2, 4});
  load_textual_inversion(vectors, words, encoder, {.token = "<a>"});
  CHECK(words.expand_placeholders("a photo of <a>") == "a photo of <a> <a>_1");
  CHECK_CLOSE(run(4), vectors[1].tanh(), 1e-6);
  unload_textual_inversion(words, encoder);
  CHECK(thaw::get_parameter(encoder, "token_embedding.weight").size(0) == 3);
}

TEST_CASE("a real embedding loads", "[inversion][data]") {
  const auto folder = data_file("textual-inversion");
  Words words;
  torch::nn::Embedding table(3, 768);
  CHECK(load_textual_inversion(folder, words, table) == Strings{"<birb-style>"});
  CHECK_SAME(table->weight[3],
             thaw::read_state_dict(folder / "learned_embeds.bin").at("<birb-style>"));
}
