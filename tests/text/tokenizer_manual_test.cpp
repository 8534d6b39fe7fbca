// The snippets of docs/tokenizers.md and docs/textual-inversion.md.
#include <thaw/freeze/freezer.h>
#include <thaw/text.h>
#include <thaw/train/adamw.h>

#include "text/tokenizer_support.h"

using namespace thaw::testing;

TEST_CASE("the manual's tokenizer feeds the encoder", "[tokenizer]") {
  const auto folder = tiny_folder("tiny-xlm-roberta");
  auto encoder = thaw::text::load_encoder(folder);

  auto tokenizer = thaw::text::load_tokenizer(folder);
  std::vector<int64_t> ids = tokenizer->encode("Hello World!").ids;  // with the special tokens
  std::string text = tokenizer->decode(ids, {.skip_special_tokens = true});

  thaw::text::TokenBatch batch =
      tokenizer->encode_batch({"a cat", "the dog runs"}, {.max_length = tokenizer->max_length()});
  auto output =
      encoder->forward({.input_ids = batch.input_ids, .attention_mask = batch.attention_mask});

  CHECK(text == "Hello World!");
  CHECK(output.last_hidden_state.size(1) == batch.input_ids.size(1));
}

TEST_CASE("the manual's placeholder is trained, saved and loaded", "[inversion]") {
  auto tokenizer = thaw::text::load_tokenizer(tiny_folder("tiny-bert"));
  auto encoder = thaw::text::load_encoder(tiny_folder("tiny-bert"));
  const auto encode = [&](const std::string& text) {
    return encoder->forward({.input_ids = tokenizer->encode_batch({text}).input_ids}).pooler_output;
  };
  const torch::Tensor target = encode("a photo of red fox").detach();
  const auto loss = [&] { return torch::mse_loss(encode("a photo of <cat>"), target); };
  const TempDir folder;
  const auto& output = folder.path();
  const int steps = 20;
  torch::Tensor trained;
  {
    thaw::text::add_placeholder("<cat>", *tokenizer, encoder, {.vectors = 2, .initializer = "cat"});
    for (at::Tensor& parameter : encoder->parameters()) parameter.set_requires_grad(false);
    const auto before = loss().item<double>();

    thaw::text::TrainableTokens tokens(*tokenizer, encoder);
    thaw::AdamW optimizer(tokens.parameters(), {.lr = 5e-3});
    thaw::Freezer freezer(encoder, thaw::FreezeSchedule::unfreeze_at(
                                       {{"*, !embeddings.word_embeddings", thaw::never}}));
    for (int step = 0; step < steps; ++step) {
      freezer.apply(step);
      optimizer.zero_grad();
      loss().backward();
      optimizer.step();
    }
    thaw::text::save_textual_inversion(output, *tokenizer, encoder);
    trained = loss().detach();
    CHECK(trained.item<double>() < before);
  }
  thaw::text::unload_textual_inversion(*tokenizer, *encoder);

  const auto file = output / "learned_embeds.safetensors";
  std::vector<std::string> added =
      thaw::text::load_textual_inversion(file, *tokenizer, *encoder, {.token = "<cat>"});
  CHECK(added == Strings{"<cat>", "<cat>_1"});
  CHECK_CLOSE(loss(), trained, 1e-6);
}
