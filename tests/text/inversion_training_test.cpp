#include <thaw/core/tree.h>
#include <thaw/formats/read.h>
#include <thaw/freeze/freezer.h>
#include <thaw/text/classifier.h>
#include <thaw/text/textual_inversion.h>
#include <thaw/train/adamw.h>
#include <thaw/train/checkpoint.h>

#include "text/inversion_support.h"

using namespace thaw::testing;
using namespace thaw::text;

namespace {

/// The rows of "<b>" must get their part of the gradient that plain autograd gives the table.
void check_row_gradients(const thaw::ModuleRef& model, const torch::Tensor& table,
                         const std::function<torch::Tensor(const torch::Tensor&)>& forward) {
  Tokenizer tokenizer = tiny_tokenizer("tiny-bert");
  const int64_t width = table.size(1);
  load_textual_inversions({torch::randn({width}), torch::randn({2, width})}, tokenizer, model,
                          {.tokens = {"<a>", "<b>"}});
  const torch::Tensor ids =
      tokenizer.encode_batch({"a <b> and <a>, <b>"}, {}, {.device = table.device()}).input_ids;
  const auto loss = [&] { return forward(ids).sin().sum(); };
  table.requires_grad_(true);
  const torch::Tensor expected = torch::autograd::grad({loss()}, {table})[0].slice(0, -2);
  REQUIRE(expected.abs().max().item<double>() > 1e-2);
  table.requires_grad_(false);
  {
    const TrainableTokens tokens(tokenizer, model, {.tokens = {"<b>"}});
    REQUIRE(tokens.parameters().size() == 1);
    const torch::Tensor rows = tokens.parameters()[0];
    for (int i = 0; i < 4; ++i) loss().backward();
    CHECK_CLOSE(rows.grad(), 4 * expected, 1e-4);
    CHECK_CLOSE(torch::autograd::grad({loss()}, {rows})[0], expected, 1e-4);
    CHECK_FALSE(table.grad().defined());
  }
  CHECK_FALSE(table.requires_grad());
  table.requires_grad_(true);
  loss().backward();
  CHECK_CLOSE(table.grad().slice(0, -2), expected, 1e-4);
}

void check_encoder_gradients(torch::Device device) {
  Encoder encoder = load_encoder(tiny_folder("tiny-bert"), {.device = device});
  check_row_gradients(encoder, encoder->word_embeddings()->weight, [&](const torch::Tensor& ids) {
    return encoder->forward({.input_ids = ids}).last_hidden_state;
  });
}

}  // namespace

TEST_CASE("trained rows get their part of the table's gradient", "[inversion]") {
  torch::manual_seed(0);
  SECTION("thaw's encoder") { check_encoder_gradients(torch::kCPU); }
  SECTION("a stock table with a tied head") {
    TiedModel model(239, 4);
    check_row_gradients(model, model.table->weight,
                        [&](const torch::Tensor& ids) { return model.forward(ids); });
  }
  SECTION("TorchScript") {
    torch::jit::Module model = scripted_encoder(239, 4);
    check_row_gradients(model, thaw::get_parameter(model, "token_embedding.weight"),
                        [&](const torch::Tensor& ids) { return model.forward({ids}).toTensor(); });
  }
}

TEST_CASE("rows are trained on a GPU", "[inversion][cuda]") {
  check_encoder_gradients(cuda_device());
}

TEST_CASE("under weight decay every other row stays bit-identical", "[inversion]") {
  torch::manual_seed(0);
  Tokenizer tokenizer = tiny_tokenizer("tiny-bert");
  torch::nn::Embedding table(tokenizer.size() + 3, 4);
  add_placeholder("<a>", tokenizer, table, {.initializer = "cat"});
  const int64_t id = tokenizer.token_to_id("<a>");
  torch::Tensor expected = table->weight.detach().clone();
  const torch::Tensor alone = expected[id].clone().requires_grad_();

  const TrainableTokens tokens(tokenizer, table);
  const auto options = torch::optim::AdamWOptions(0.1).weight_decay(0.5);
  // Even an optimizer that is given the whole table leaves it alone.
  torch::optim::AdamW optimizer({tokens.parameters()[0], table->weight}, options);
  torch::optim::AdamW reference({alone}, options);
  for (int step = 0; step < 5; ++step) {
    optimizer.zero_grad();
    reference.zero_grad();
    table(tokenizer.encode_batch({"a <a> cat"}).input_ids).square().sum().backward();
    alone.square().sum().backward();
    optimizer.step();
    reference.step();
  }
  CHECK(optimizer.state().size() == 1);
  CHECK(max_error(alone, expected[id]) > 0.1);
  expected[id].copy_(alone.detach());
  CHECK_SAME(table->weight, expected);
}

TEST_CASE("the training of tokens resumes from a checkpoint to the same bits", "[inversion]") {
  const bool with_head = GENERATE(false, true);
  const TempDir folder;
  const LogCapture quiet;
  const auto train = [&](const std::string& run, int64_t steps, const std::string& token) {
    torch::manual_seed(0);
    Tokenizer tokenizer = tiny_tokenizer("tiny-bert");
    const auto whole = std::make_shared<torch::nn::Module>();
    torch::nn::Embedding table =
        whole->register_module("table", torch::nn::Embedding(tokenizer.size(), 4));
    torch::nn::Linear head = whole->register_module("head", torch::nn::Linear(4, 1));
    add_placeholder(token, tokenizer, table, {.vectors = 2});
    add_placeholder("<v1%2E5>", tokenizer, table);
    const TrainableTokens tokens(tokenizer, table);
    whole->register_module("tokens", tokens.module());

    const auto model = with_head ? whole : tokens.module();
    torch::optim::AdamW optimizer(model->parameters(), 0.1);
    const thaw::Checkpointer checkpoints(folder / run, model, {.optimizer = &optimizer});
    const torch::Tensor ids = tokenizer.encode_batch({"a <v1.5> cat <v1%2E5>"}).input_ids;
    for (auto step = checkpoints.resume().value_or(thaw::Progress()).step; step < steps; ++step) {
      optimizer.zero_grad();
      head(torch::dropout(table(ids), 0.3, true)).sin().sum().backward();
      optimizer.step();
    }
    checkpoints.save({.step = steps});
    return table->weight.detach();
  };
  const torch::Tensor unbroken = train("unbroken", 6, "<v1.5>");
  CHECK(max_error(train("broken", 3, "<v1.5>"), unbroken) > 0.01);
  CHECK_THROWS_WITH(train("broken", 6, "<other>"),
                    ContainsSubstring("is from another model") && !ContainsSubstring("strict"));
  CHECK_SAME(train("broken", 6, "<v1.5>"), unbroken);
}

TEST_CASE("tokens learn under a Freezer that holds their table", "[inversion]") {
  torch::manual_seed(0);
  Tokenizer tokenizer = tiny_tokenizer("tiny-bert");
  Encoder encoder = load_encoder(tiny_folder("tiny-bert"));
  add_placeholder("<a>", tokenizer, encoder);
  const torch::Tensor table = encoder->word_embeddings()->weight;
  const torch::Tensor ids = tokenizer.encode_batch({"a <a> cat"}).input_ids;
  const auto loss = [&] { return encoder->forward({ids}).last_hidden_state.sin().sum(); };
  const torch::Tensor expected = torch::autograd::grad({loss()}, {table})[0].slice(0, -1);
  REQUIRE(expected.abs().max().item<double>() > 1e-2);

  const LogCapture log;
  std::optional<thaw::Freezer> freezer(std::in_place, encoder,
                                       thaw::FreezeSchedule::unfreeze_at({{"embeddings", 3}}));
  if (GENERATE(false, true)) freezer->apply(0);
  std::optional<TrainableTokens> tokens(std::in_place, tokenizer, encoder);
  freezer->apply(1);
  loss().backward();
  CHECK_CLOSE(tokens->parameters()[0].grad(), expected, 1e-4);
  CHECK_FALSE(table.grad().defined());

  SECTION("the tokens end first, and leave the table to the schedule") {
    tokens.reset();
    CHECK_FALSE(table.requires_grad());
    freezer.reset();
  }
  SECTION("the Freezer ends first") {
    freezer.reset();
    tokens.reset();
  }
  SECTION("the table cannot thaw meanwhile") {
    CHECK_FAILS(freezer->apply(3), "a TrainableTokens takes the gradient of its table");
    tokens.reset();
    CHECK(freezer->apply(3));
  }
  CHECK(table.requires_grad());
}

TEST_CASE("a model that holds the tokens' module trains them, and exports only its table",
          "[inversion]") {
  torch::manual_seed(0);
  Tokenizer tokenizer = tiny_tokenizer("tiny-bert");
  Encoder encoder = load_encoder(tiny_folder("tiny-bert"));
  add_placeholder("<a>", tokenizer, encoder);
  const torch::Tensor table = encoder->word_embeddings()->weight;
  const torch::Tensor before = table.detach().clone();
  SequenceClassifier classifier(encoder, SequenceClassifierOptions{.labels = {"no", "yes"}});
  const TempDir folder;
  const auto exported_names = [&] {
    save_encoder(folder / "encoder", encoder);
    save_classifier(folder / "classifier", classifier);
    return std::pair(thaw::read_state_dict(folder / "encoder").names(),
                     thaw::read_state_dict(folder / "classifier").names());
  };
  const auto plain = exported_names();

  encoder->register_module("tokens", TrainableTokens(tokenizer, encoder).module());
  classifier->register_module("tokens", encoder->named_children()["tokens"]);
  torch::optim::SGD optimizer(encoder->parameters(), 0.1);
  encoder->forward({tokenizer.encode_batch({"a <a>"}).input_ids})
      .last_hidden_state.sin()
      .sum()
      .backward();
  optimizer.step();
  CHECK(max_error(table[-1], before[-1]) > 1e-3);
  CHECK_SAME(table.slice(0, 0, -1), before.slice(0, 0, -1));
  CHECK(exported_names() == plain);
  CHECK_SAME(load_classifier(folder / "classifier")->encoder()->word_embeddings()->weight, table);

  CHECK_FAILS(unload_textual_inversion(tokenizer, encoder), "unregister its module()");
  encoder->unregister_module("tokens");
  classifier->unregister_module("tokens");
  unload_textual_inversion(tokenizer, encoder);
  CHECK(table.size(0) == before.size(0) - 1);
}

TEST_CASE("an initializer is the token that a text would use", "[inversion]") {
  const auto [model, word, token] =
      GENERATE(table<std::string, std::string, std::string>({{"tiny-bert", "Cat", "cat"},
                                                             {"tiny-bert", "##s", "##s"},
                                                             {"tiny-xlm-roberta", "a", "▁a"},
                                                             {"tiny-xlm-roberta", "▁a", "▁a"}}));
  Tokenizer tokenizer = tiny_tokenizer(model);
  torch::nn::Embedding table(tokenizer.size(), 4);
  CHECK_FAILS(add_placeholder("<a>", tokenizer, table, {.initializer = "☃"}), "not one token");
  add_placeholder("<a>", tokenizer, table, {.initializer = word});
  CHECK_SAME(table->weight[-1], table->weight[tokenizer.find(token).value()]);
}

TEST_CASE("a table that is being trained is guarded", "[inversion]") {
  Tokenizer tokenizer = tiny_tokenizer("tiny-bert");
  torch::nn::Embedding table(tokenizer.size(), 4);
  CHECK_FAILS(TrainableTokens(tokenizer, table), "has no placeholder");
  add_placeholder("<a>", tokenizer, table);
  CHECK_CLOSE(table->weight[-1], table->weight.slice(0, 0, -1).mean(0), 1e-6);
  const LogCapture log;
  std::optional<TrainableTokens> tokens(std::in_place, tokenizer, table);
  CHECK_FAILS(TrainableTokens(tokenizer, table), "Destroy it first");
  CHECK_FAILS(add_placeholder("<b>", tokenizer, table), "Destroy it first");
  CHECK_FAILS(unload_textual_inversion(tokenizer, table), "Destroy it first");
  SECTION("the handle outlives the encoder") {
    table = nullptr;
    tokens.reset();
    CHECK(log.lines.empty());
  }
  SECTION("the table is frozen, cast or both meanwhile") {
    const int changes = GENERATE(1, 2, 3);
    torch::optim::SGD optimizer(tokens->parameters(), 1);
    if ((changes & 1) != 0) table->weight.set_requires_grad(false);
    if ((changes & 2) != 0) table->to(torch::kFloat64);
    const torch::Tensor before = table->weight.detach().clone();
    table(torch::arange(tokenizer.size())).sum().backward();
    optimizer.step();
    CHECK_SAME(table->weight[-1], before[-1] - 1);
    CHECK_SAME(table->weight.slice(0, 0, -1), before.slice(0, 0, -1));
    tokens.reset();
    CHECK(table->weight.requires_grad() == (changes == 2));
  }
}

TEST_CASE("a placeholder is saved in diffusers' layout", "[inversion]") {
  Tokenizer tokenizer = tiny_tokenizer("tiny-bert");
  torch::nn::Embedding table(tokenizer.size(), 4);
  const torch::Tensor vectors = torch::randn({2, 4});
  const TempDir folder;
  load_textual_inversion(vectors, tokenizer, table, {.token = "<a>"});
  CHECK(save_textual_inversion(folder / "v1.5", tokenizer, table) ==
        folder / "v1.5/learned_embeds.safetensors");
  CHECK_FAILS(save_textual_inversion(folder / "a.bin", tokenizer, table), ".safetensors");

  add_placeholder("<b>", tokenizer, table);
  const auto file = folder / "a.safetensors";
  CHECK_FAILS(save_textual_inversion(file, tokenizer, table), "there are 2");
  save_textual_inversion(file, tokenizer, table, {.tokens = {"<a>"}});
  CHECK(thaw::read_state_dict(file).names() == Strings{"<a>"});
  CHECK_SAME(thaw::read_state_dict(file).at("<a>"), vectors);
}

TEST_CASE("a token is not saved over another", "[inversion]") {
  Tokenizer tokenizer = tiny_tokenizer("tiny-bert");
  const torch::nn::Embedding table(tokenizer.size(), 4);
  for (const char* token : {"<cat>", "<dog>"}) add_placeholder(token, tokenizer, table);
  const TempDir folder;
  const auto save = [&](const std::filesystem::path& path, const std::string& token) {
    return save_textual_inversion(path, tokenizer, table, {.tokens = {token}});
  };
  const auto file = save(folder.path(), "<cat>");
  save(folder.path(), "<cat>");
  CHECK_FAILS(save(folder.path(), "<dog>"), "belongs to the token \"<cat>\"");
  CHECK_FAILS(save(file, "<dog>"), "belongs to the token \"<cat>\"");
  CHECK_FAILS(save(folder.write("model.safetensors", "weights"), "<dog>"), "no record of writing");
  std::filesystem::rename(file, folder / "learned_embeds.bin");
  CHECK_FAILS(save(folder.path(), "<dog>"), "learned_embeds.bin");
  CHECK(save(folder / "dog.safetensors", "<dog>") == folder / "dog.safetensors");
}

TEST_CASE("tokens resume as a part of a larger run", "[inversion]") {
  const bool are_declared = GENERATE(false, true);
  const LogCapture quiet;
  const auto train = [&](const TempDir& folder, int64_t steps) {
    torch::manual_seed(0);
    Tokenizer tokenizer = tiny_tokenizer("tiny-bert");
    torch::nn::Embedding table(tokenizer.size(), 4);
    torch::nn::Linear head(4, 1);
    add_placeholder("<a>", tokenizer, table, {.vectors = 2});
    TrainableTokens tokens(tokenizer, table);
    thaw::AdamW optimizer(tokens.parameters(), {.lr = 0.1});
    // Either the run's model has the table, or the tokens are a part of their own.
    const auto checkpoints =
        are_declared ? thaw::Checkpointer(folder.path(), head,
                                          {.optimizer = &optimizer, .state = {{"tokens", &tokens}}})
                     : thaw::Checkpointer(folder.path(), table, {.optimizer = &optimizer});
    for (auto step = checkpoints.resume().value_or(thaw::Progress()).step; step < steps; ++step) {
      optimizer.zero_grad();
      head(table(torch::arange(tokenizer.size()))).square().sum().backward();
      optimizer.step();
    }
    checkpoints.save({.step = steps});
    return table->weight.detach();
  };
  const TempDir whole, broken;
  train(broken, 2);
  CHECK_SAME(train(broken, 5), train(whole, 5));
}
