// The snippets of docs/encoder.md.
#include <thaw/text/classifier.h>
#include <thaw/text/tokenizer.h>
#include <thaw/train/adamw.h>

#include "text/encoder_support.h"

TEST_CASE("the encoder's page: embedding two texts") {
  const auto folder = thaw::testing::tiny_model("tiny-bert");

  auto tokenizer = thaw::text::load_tokenizer(folder);
  auto encoder = thaw::text::load_encoder(folder);  // in eval mode
  auto batch = tokenizer->encode_batch({"I lost my card", "Hello"});
  auto hidden = encoder->forward({batch.input_ids, batch.attention_mask}).last_hidden_state;
  auto means = hidden.sum(1) / batch.attention_mask.sum(1, true);  // the padding holds zeros

  const auto alone = torch::tensor(tokenizer->encode("Hello").ids).unsqueeze(0);
  CHECK_CLOSE(means[1], encoder->forward({alone}).last_hidden_state[0].mean(0), 1e-6);
}

TEST_CASE("the encoder's page: a step of training, and saving") {
  const auto folder = thaw::testing::tiny_model("tiny-xlm-roberta");
  const thaw::testing::TempDir scratch;
  const auto& out = scratch.path();
  auto tokenizer = thaw::text::load_tokenizer(folder);
  auto batch = tokenizer->encode_batch({"I lost my card", "Hello"});

  thaw::text::SequenceClassifier model(
      thaw::text::load_encoder(folder),
      thaw::text::SequenceClassifierOptions{.labels = {"lost card", "greeting"}});
  thaw::AdamW optimizer(model->parameters(), {.lr = 5e-5});
  model->train();
  model->loss({batch.input_ids, batch.attention_mask}, torch::tensor({0, 1})).backward();
  optimizer.step();
  thaw::text::save_classifier(out, model);
  tokenizer->save(out);

  CHECK(thaw::text::load_classifier(out)->head->weight.any().item<bool>());
}
