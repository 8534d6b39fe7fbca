#include "manual/setting.h"

using namespace thaw::testing;

#include "textual-inversion/2.inc"
static_assert(!std::is_abstract_v<Words>);

TEST_CASE_METHOD(Page, "models.md") {
  const auto folder = fixture("models/tiny-bert");
  const auto load = [&] {
#include "models/1.inc"
    return zeros.device() == thaw::device_of(encoder) && zeros.device().index() == 1;
  };
  if (torch::cuda::device_count() > 1) {
    CHECK(load());
  } else {
    CHECK_FAILS(load(), "cuda:1");
  }
}

TEST_CASE_METHOD(Page, "gpus.md") {
  const auto device = torch::cuda::is_available() ? torch::kCUDA : torch::kCPU;
  const auto folder = fixture("models/tiny-bert");
  const auto tokenizer = thaw::text::load_tokenizer(folder);
  const auto labels = torch::tensor({0, 1});
#include "gpus/1.inc"
  CHECK(loss.item<double>() == Catch::Approx(std::log(2)));
  CHECK(model->head->weight.any().item<bool>());
}

TEST_CASE_METHOD(Page, "tokenizers.md") {
  const auto folder = fixture("models/tiny-xlm-roberta");
  auto encoder = thaw::text::load_encoder(folder);
#include "tokenizers/1.inc"
  CHECK(text == "Hello World!");
  CHECK(output.last_hidden_state.size(1) == batch.input_ids.size(1));
}

TEST_CASE_METHOD(Page, "encoder.md") {
  const auto folder = fixture("models") / GENERATE("tiny-bert", "tiny-xlm-roberta");
#include "encoder/1.inc"
  const auto alone = torch::tensor(tokenizer->encode("Hello").ids).unsqueeze(0);
  CHECK_CLOSE(means[1], encoder->forward({alone}).last_hidden_state[0].mean(0), 1e-6);
#include "encoder/2.inc"
  CHECK(thaw::text::load_classifier(out)->head->weight.any().item<bool>());
}

TEST_CASE_METHOD(Page, "textual-inversion.md") {
  auto tokenizer = thaw::text::load_tokenizer(fixture("models/tiny-bert"));
  auto encoder = thaw::text::load_encoder(fixture("models/tiny-bert"));
  const auto encode = [&](const std::string& text) {
    return encoder->forward({.input_ids = tokenizer->encode_batch({text}).input_ids}).pooler_output;
  };
  const torch::Tensor target = encode("a photo of red fox").detach();
  std::vector<double> losses;
  const auto loss = [&] {
    auto value = torch::mse_loss(encode("a photo of <cat>"), target);
    losses.push_back(value.item<double>());
    return value;
  };
  const auto& output = out;
  const int steps = 20;
  {
#include "textual-inversion/3.inc"
#include "textual-inversion/4.inc"
    CHECK(thaw::read_state_dict(checkpoints.save({}) / "model.safetensors").names() ==
          std::vector<std::string>{"<cat>"});
  }
  CHECK(losses.back() < losses.front());
  thaw::text::unload_textual_inversion(*tokenizer, *encoder);

  const auto file = output / "learned_embeds.safetensors";
#include "textual-inversion/1.inc"
  CHECK(added == std::vector<std::string>{"<cat>", "<cat>_1"});
  CHECK(batch.input_ids.max().item<int64_t>() == tokenizer->size() + 1);
}
