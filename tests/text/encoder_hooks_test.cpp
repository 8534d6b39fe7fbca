#include <thaw/hooks/hooks.h>
#include <thaw/inspect/nan_guard.h>
#include <thaw/ops/linear.h>
#include <thaw/probe/probe.h>
#include <thaw/text/classifier.h>
#include <thaw/text/encoder.h>

#include "text/encoder_support.h"

using namespace thaw::testing;
using thaw::text::EncoderInput;
using thaw::text::load_encoder;

namespace {

struct EncoderOwner : torch::nn::Cloneable<EncoderOwner> {
  EncoderOwner() { EncoderOwner::reset(); }
  void reset() override { body = register_module("body", load_encoder(tiny_model("tiny-bert"))); }

  thaw::text::Encoder body{nullptr};
};

}  // namespace

TEST_CASE("a probe on any module of the encoder sees padded tensors and changes nothing") {
  auto encoder = load_encoder(tiny_model("tiny-bert"));
  encoder->train();
  const EncoderInput input = padded_input();
  const auto run = [&] {
    torch::manual_seed(1);
    return encoder(input).last_hidden_state;
  };
  const auto expected = run();
  const auto expected_gradient = gradient_vector(wavy_sum(expected), encoder);

  for (const auto& entry : thaw::named_modules(encoder)) {
    const std::string& name = entry.name;
    if (name.empty() || name.starts_with("encoder.layer.0.") ||
        name.starts_with("encoder.layer.2.")) {
      continue;
    }
    CAPTURE(name);
    auto probe = thaw::probe(encoder, {name});
    const auto hidden = run();
    const torch::Tensor seen = probe[name];
    const bool is_probabilities = name.ends_with("self.dropout");
    CHECK_CLOSE(hidden, expected, is_probabilities ? 1e-5 : 0);
    CHECK_CLOSE(gradient_vector(wavy_sum(hidden), encoder), expected_gradient, 1e-4);

    if (name.starts_with("pooler")) {
      CHECK(seen.sizes() == torch::IntArrayRef{4, 32});
    } else if (is_probabilities) {
      CHECK(seen.sizes() == torch::IntArrayRef{4, 4, 7, 7});
    } else {
      CHECK(seen.sizes() ==
            torch::IntArrayRef{4, 7, name.find("intermediate") == std::string::npos ? 32 : 64});
      CHECK_SAME(seen.any(2).to(torch::kLong), input.attention_mask);
    }
  }
}

TEST_CASE("probed layers are the hidden states of transformers, and carry gradients") {
  auto encoder = load_encoder(tiny_model("tiny-bert"));
  const auto reference = encoder_case("tiny-bert", "padded");
  const EncoderInput input = input_of(reference);
  auto probe = thaw::probe(encoder, {"embeddings", "encoder.layer.1"});
  encoder->forward(input);
  CHECK_CLOSE(real_tokens(probe["embeddings"], input), reference.at("hidden_states")[0], 1e-5);
  CHECK_CLOSE(real_tokens(probe["encoder.layer.1"], input), reference.at("hidden_states")[2], 1e-5);

  wavy_sum(probe["encoder.layer.1"]).backward();
  CHECK(thaw::get_parameter(encoder, "encoder.layer.1.output.dense.bias").grad().defined());
  CHECK_FALSE(thaw::get_parameter(encoder, "encoder.layer.2.output.dense.bias").grad().defined());
}

TEST_CASE("a hook that replaces a value inside the encoder acts as changed weights would") {
  auto hooked = load_encoder(tiny_model("tiny-bert"));
  auto changed = load_encoder(tiny_model("tiny-bert"));
  const std::string name = "encoder.layer.1.attention.self.value";
  const auto shift = waves(32).requires_grad_();
  const auto bias = thaw::get_parameter(changed, name + ".bias");
  bias.detach().add_(shift.detach());
  const auto handle =
      thaw::on_output(hooked, name, [&](const thaw::Call&, torch::Tensor y) { return y + shift; });

  const auto actual = hooked(padded_input()).last_hidden_state;
  const auto expected = changed(padded_input()).last_hidden_state;
  CHECK_CLOSE(actual, expected, 1e-5);
  (wavy_sum(actual) + wavy_sum(expected)).backward();
  CHECK_CLOSE(shift.grad(), bias.grad(), 1e-4);
}

TEST_CASE("a hook on the attention probabilities can silence a head") {
  auto hooked = load_encoder(tiny_model("tiny-bert"));
  auto changed = load_encoder(tiny_model("tiny-bert"));
  thaw::get_parameter(changed, "encoder.layer.0.attention.output.dense.weight")
      .detach()
      .narrow(1, 8, 8)
      .zero_();
  const auto handle = thaw::on_output(hooked, "encoder.layer.0.attention.self.dropout",
                                      [](const thaw::Call&, torch::Tensor probabilities) {
                                        return probabilities.index_fill(1, torch::tensor(1), 0);
                                      });
  CHECK_CLOSE(hooked(padded_input()).last_hidden_state, changed(padded_input()).last_hidden_state,
              1e-5);
}

TEST_CASE("a layer's call may be run row by row, and again later") {
  const thaw::ops::ExactRowsScope same_bits_in_any_batch;
  auto encoder = load_encoder(tiny_model("tiny-bert"));
  EncoderInput input = padded_input();
  input.output_hidden_states = true;
  const auto expected = encoder(input);

  std::vector<std::function<torch::Tensor()>> repeats;
  const auto handle = thaw::around(
      encoder, "embeddings, encoder.layer.*", [&](const thaw::Call& call, const thaw::Next& next) {
        const thaw::Tensors& inputs = call.inputs();
        repeats.emplace_back([next, inputs] { return next(inputs).at(0); });
        thaw::Tensors rows;
        for (int64_t row = 0; row < 4; ++row) {
          thaw::Tensors part = inputs;
          for (auto& tensor : part) tensor = tensor.narrow(0, row, 1);
          rows.push_back(next(part).at(0));
        }
        return thaw::Tensors{torch::cat(rows)};
      });
  CHECK_SAME(encoder(input).last_hidden_state, expected.last_hidden_state);
  REQUIRE(repeats.size() == 4);
  for (size_t i = 0; i < 4; ++i) CHECK_SAME(repeats[i](), expected.hidden_states[i]);
}

TEST_CASE("hooks on the encoder itself see its input and its output") {
  auto encoder = load_encoder(tiny_model("tiny-bert"));
  const EncoderInput input = padded_input();
  const auto expected = encoder(input).last_hidden_state;
  const auto handle = thaw::on_output(encoder, "", [&](const thaw::Call& call, torch::Tensor y) {
    CHECK_SAME(call.input(0), input.input_ids);
    return -y;
  });
  CHECK_SAME(encoder(input).last_hidden_state, -expected);
}

TEST_CASE("a hook that changes the shape of the tokens is an error") {
  auto encoder = load_encoder(tiny_model("tiny-bert"));
  const auto handle = thaw::on_output(encoder, "encoder.layer.0",
                                      [](const thaw::Call&, torch::Tensor y) { return y[0]; });
  CHECK_FAILS(encoder(padded_input()), "a hook left a tensor of shape [7, 32]");
}

TEST_CASE("a clone of the encoder has its values and its frozen state, but not its hooks") {
  auto encoder = load_encoder(tiny_model("tiny-bert"));
  encoder->word_embeddings()->weight.requires_grad_(false);
  const auto expected = encoder(padded_input()).last_hidden_state;
  const auto negate = [](const thaw::Call&, torch::Tensor y) { return -y; };
  const auto handle = thaw::on_output(encoder, "encoder", negate);

  thaw::text::Encoder copy(
      std::dynamic_pointer_cast<thaw::text::Encoder::ContainedType>(encoder->clone()));
  encoder->word_embeddings()->weight.zero_();
  CHECK_FALSE(copy->word_embeddings()->weight.requires_grad());
  CHECK_SAME(copy(padded_input()).last_hidden_state, expected);
  const auto own_handle = thaw::on_output(copy, "encoder", negate);
  CHECK_SAME(copy(padded_input()).last_hidden_state, -expected);
}

TEST_CASE("an encoder is cloned with the model that holds it") {
  EncoderOwner owner;
  owner.body->word_embeddings()->weight.detach().neg_();
  const auto copy = std::dynamic_pointer_cast<EncoderOwner>(owner.clone());
  CHECK_SAME(copy->body(padded_input()).pooler_output, owner.body(padded_input()).pooler_output);
}

TEST_CASE("a NaN guard, a probe of every module and output_attentions change no bit") {
  auto encoder = thaw::text::load_encoder(thaw::testing::fixture("models/tiny-bert"));
  encoder->train(GENERATE(false, true));
  const auto ids = torch::tensor({{5, 6, 7, 8, 9}, {9, 4, 0, 0, 0}});
  const auto hidden = [&](bool output_attentions) {
    torch::manual_seed(0);
    return encoder->forward({ids, ids != 0, {}, {}, {}, false, output_attentions})
        .last_hidden_state;
  };
  const auto plain = hidden(false);
  CHECK_SAME(hidden(true), plain);
  const thaw::NanGuard guard(encoder);
  CHECK_SAME(hidden(false), plain);
  const auto probe = thaw::probe(encoder, "**");
  CHECK_SAME(hidden(false), plain);
}

TEST_CASE("a classifier's loss runs the hooks on it and on its head") {
  torch::manual_seed(0);
  thaw::text::SequenceClassifier model(
      thaw::text::load_encoder(thaw::testing::fixture("models/tiny-bert")),
      thaw::text::SequenceClassifierOptions{.labels = {"a", "b"}});
  model->head->weight.detach().normal_();
  const thaw::text::EncoderInput input{torch::tensor({{5, 6, 7}, {9, 4, 8}})};
  const auto labels = torch::tensor({0, 1});
  const auto swapped = model->loss(input, 1 - labels);
  const auto hook = thaw::on_output(model, GENERATE("", "head"),
                                    [](const thaw::Call&, torch::Tensor p) { return p.flip(1); });
  CHECK_CLOSE(model->loss(input, labels), swapped, 1e-5);
}
