#include <catch2/generators/catch_generators_range.hpp>

#include <thaw/core/autocast.h>
#include <thaw/ops/linear.h>
#include <thaw/text/encoder.h>

#include "text/encoder_support.h"

using namespace thaw::testing;
using thaw::text::Encoder;
using thaw::text::EncoderConfig;
using thaw::text::EncoderInput;
using thaw::text::load_encoder;

namespace {

void check_against_padded_case(const std::string& model, const thaw::text::ModelOptions& options) {
  const auto reference = encoder_case(model, "padded");
  auto encoder = load_encoder(tiny_model(model), options);
  EncoderInput input = input_of(reference);
  const bool openly = GENERATE(false, true);
  input.output_hidden_states = input.output_attentions = openly;
  CAPTURE(model, openly);

  const auto output = encoder(input);
  const auto hidden = real_tokens(output.last_hidden_state, input);
  CHECK(max_error(hidden, reference.at("last_hidden_state")) < 1e-5);
  CHECK(output.last_hidden_state.count_nonzero().item<int64_t>() == hidden.numel());

  REQUIRE(output.hidden_states.size() == (openly ? 4 : 0));
  REQUIRE(output.attentions.size() == (openly ? 3 : 0));
  const auto real = input.attention_mask.to(torch::kBool);
  const auto pairs = real.view({4, 1, 7, 1}) & real.view({4, 1, 1, 7});
  for (int64_t i = 0; const auto& state : output.hidden_states) {
    CHECK_CLOSE(real_tokens(state, input), reference.at("hidden_states")[i++], 1e-5);
  }
  for (int64_t i = 0; const auto& attention : output.attentions) {
    CHECK_CLOSE(attention.cpu().masked_select(pairs), reference.at("attentions")[i++], 1e-5);
    CHECK_FALSE(attention.cpu().masked_select(~pairs).any().item<bool>());
  }

  REQUIRE(output.pooler_output.defined() == (model != "tiny-distilbert"));
  const auto pooled = output.pooler_output.defined() ? output.pooler_output[0] : torch::zeros(1);
  (wavy_sum(hidden) + pooled.sum().cpu()).backward();
  for (const auto& [name, parameter] : thaw::named_parameters(encoder)) {
    CAPTURE(name);
    const auto gradient = parameter.grad().cpu().to(torch::kFloat).view({parameter.size(0), -1});
    const auto key = "gradient." + thaw::text::transformers_name(encoder, name).value_or("");
    CHECK_CLOSE(gradient.mv(waves(gradient.size(1))), reference.at(key), 1e-4);
  }
}

}  // namespace

TEST_CASE("hidden states, attentions and gradients match transformers under any padding") {
  const std::string model = GENERATE(from_range(tiny_models));
  // float64 takes the path of other devices.
  check_against_padded_case(model, {.dtype = GENERATE(torch::kFloat, torch::kDouble)});
}

TEST_CASE("the encoder matches transformers on a GPU", "[cuda]") {
  const std::string model = GENERATE(from_range(tiny_models));
  check_against_padded_case(model, {.device = cuda_device()});
}

TEST_CASE("every kind of encoder input matches transformers") {
  const std::string model = GENERATE(from_range(tiny_models));
  const std::string name = GENERATE("plain", "positions", "embeds");
  CAPTURE(model, name);
  const auto reference = encoder_case(model, name);
  const EncoderInput input = input_of(reference);
  const auto output = load_encoder(tiny_model(model))->forward(input);
  CHECK_CLOSE(real_tokens(output.last_hidden_state, input), reference.at("last_hidden_state"),
              1e-5);
  if (reference.contains("pooler_output"))
    CHECK_CLOSE(output.pooler_output, reference.at("pooler_output"), 1e-5);
}

TEST_CASE("the config's activation and epsilon are obeyed") {
  const std::string name = GENERATE("relu", "gelu_new", "gelu_pytorch_tanh", "eps");
  CAPTURE(name);
  const TempDir folder;
  auto encoder = load_encoder(with_config(folder, "tiny-bert",
                                          name == "eps" ? nlohmann::json{{"layer_norm_eps", 0.1}}
                                                        : nlohmann::json{{"hidden_act", name}}));
  const auto reference = encoder_case("tiny-bert", name);
  const EncoderInput input = input_of(reference);
  CHECK_CLOSE(real_tokens(encoder(input).last_hidden_state, input),
              reference.at("last_hidden_state"), 1e-5);
}

TEST_CASE("pretrained encoders match transformers within 1e-4", "[hub]") {
  const std::string id = GENERATE("sentence-transformers/all-MiniLM-L6-v2",
                                  "google-bert/bert-base-uncased", "FacebookAI/xlm-roberta-base",
                                  "distilbert/distilbert-base-uncased", "FacebookAI/roberta-base");
  auto encoder = load_encoder(hub_model(id, "model.safetensors"));
  const torch::NoGradGuard no_grad;
  for (const std::string name : {"right", "left", "long"}) {
    CAPTURE(id, name);
    const auto reference = encoder_case(id.substr(id.find('/') + 1), name);
    const EncoderInput input = input_of(reference);
    const auto hidden = real_tokens(encoder(input).last_hidden_state, input).flatten();
    const auto stride = reference.at("stride").item<int64_t>();
    CHECK(max_error(hidden.slice(0, 0, {}, stride), reference.at("sample")) < 1e-4);
  }
}

TEST_CASE("with exact rows, a row's bits depend neither on its batch nor on its padding") {
  const thaw::ops::ExactRowsScope exact_rows;
  torch::manual_seed(1);
  const bool wide = GENERATE(false, true);
  const auto autocast = GENERATE(torch::kFloat, torch::kBFloat16);
  Encoder encoder(EncoderConfig{.vocab_size = 100,
                                .hidden_size = wide ? 384 : 30,
                                .num_hidden_layers = 1,
                                .num_attention_heads = 6,
                                .intermediate_size = wide ? 1536 : 37,
                                .initializer_range = 0.1});
  encoder->eval();
  const auto ids = torch::randint(100, {24, 40});
  const auto lengths = torch::randint(1, 41, {24, 1});
  lengths[0] = 1;
  const auto mask = torch::arange(40) < lengths;

  const thaw::AutocastScope scope(torch::kCPU, autocast);
  const auto all = encoder->forward({ids, mask}).last_hidden_state;
  const torch::NoGradGuard no_grad;
  for (const int64_t rows : {1, 2, 5, 13}) {
    for (const int64_t first : {0, 7}) {
      CAPTURE(wide, autocast, rows, first);
      const auto length = lengths.narrow(0, first, rows).max().item<int64_t>();
      const auto part = [&](const torch::Tensor& x) {
        return x.narrow(0, first, rows).narrow(1, 0, length);
      };
      CHECK_SAME(encoder->forward({part(ids), part(mask)}).last_hidden_state, part(all));
    }
  }
}

TEST_CASE("the encoder ignores what the padding holds, and rows without tokens give zeros") {
  auto encoder =
      load_encoder(tiny_model("tiny-bert"), {.dtype = GENERATE(torch::kFloat, torch::kDouble)});
  EncoderInput input = padded_input();
  const auto before = encoder(input);
  // The pooler reads the first real token, which here is the third.
  const auto dense = thaw::named_parameters(thaw::get_submodule(encoder, "pooler.dense"));
  CHECK_CLOSE(before.pooler_output[2],
              (dense.at("weight").mv(before.last_hidden_state[2][2]) + dense.at("bias")).tanh(),
              1e-5);

  input.attention_mask[1] = 0;
  input.input_ids.masked_fill_(input.attention_mask == 0, -100);
  input.output_attentions = GENERATE(false, true);
  const auto after = encoder(input);
  CHECK_CLOSE(after.last_hidden_state.slice(0, 2), before.last_hidden_state.slice(0, 2), 1e-5);
  CHECK_FALSE(after.last_hidden_state[1].any().item<bool>());
  CHECK_FALSE(after.pooler_output[1].any().item<bool>());
  CHECK(gradient_vector(wavy_sum(after.last_hidden_state), encoder).isfinite().all().item<bool>());

  input.attention_mask.zero_();
  CHECK_FALSE(gradient_vector(encoder(input).pooler_output.sum(), encoder).any().item<bool>());
  CHECK(encoder->forward({torch::ones({0, 5}, torch::kLong)}).last_hidden_state.sizes() ==
        torch::IntArrayRef{0, 5, 32});
}

TEST_CASE("the encoder's dropout follows the default generator and the mode") {
  auto encoder = load_encoder(tiny_model("tiny-bert"));
  EncoderInput input = padded_input();
  const auto still = encoder(input).last_hidden_state;
  encoder->train();
  const auto run = [&](uint64_t seed) {
    torch::manual_seed(seed);
    return encoder(input).last_hidden_state;
  };
  const auto first = run(1);
  CHECK(max_error(first, still) > 0.1);
  CHECK(max_error(first, encoder(input).last_hidden_state) > 0.1);
  CHECK(max_error(first, run(2)) > 0.1);
  CHECK_SAME(first, run(1));

  // Step by step, attention drops the same pairs, and autograd derives its gradient.
  input.output_attentions = true;
  const auto open = run(1);
  CHECK_CLOSE(open, first, 1e-5);
  CHECK_CLOSE(gradient_vector(wavy_sum(open), encoder), gradient_vector(wavy_sum(first), encoder),
              1e-4);
}

TEST_CASE("the word table's gradient is right from step to step, also while an old one is kept") {
  auto encoder = load_encoder(tiny_model("tiny-bert"));
  auto table = encoder->word_embeddings();
  const auto backward = [&](const EncoderInput& input) {
    wavy_sum(encoder(input).last_hidden_state).backward();
  };
  const auto gradient_of = [&](const EncoderInput& input) {
    encoder->zero_grad();
    backward(input);
    return table->weight.grad();
  };
  const EncoderInput first = padded_input(), second{torch::tensor({{5, 6, 5, 0}})};
  const auto first_expected = gradient_of(first), second_expected = gradient_of(second);

  table->train();  // No dropout, but the table now reuses its gradient's memory.
  CHECK_CLOSE(gradient_of(first), first_expected, 1e-6);
  const auto kept = gradient_of(second).flatten();
  CHECK_CLOSE(gradient_of(first), first_expected, 1e-6);
  CHECK_CLOSE(kept, second_expected.flatten(), 1e-6);
  backward(second);
  backward(second);
  CHECK_CLOSE(table->weight.grad(), first_expected + 2 * second_expected, 1e-6);
}

TEST_CASE("the encoder has second derivatives") {
  const auto penalty_gradient = [](torch::Dtype dtype, bool training, bool openly) {
    auto encoder = load_encoder(tiny_model("tiny-bert"), {.dtype = dtype});
    encoder->train(training);
    EncoderInput input = input_of(encoder_case("tiny-bert", "embeds"));
    input.inputs_embeds.requires_grad_();
    input.output_attentions = openly;
    torch::manual_seed(1);
    const auto loss = wavy_sum(encoder(input).last_hidden_state);
    const auto slope = torch::autograd::grad({loss}, {input.inputs_embeds}, {}, true, true)[0];
    return gradient_vector(slope.square().mean(), encoder);
  };
  CHECK_CLOSE(penalty_gradient(torch::kFloat, false, false),
              penalty_gradient(torch::kDouble, false, true), 1e-4);
  CHECK_CLOSE(penalty_gradient(torch::kFloat, true, false),
              penalty_gradient(torch::kFloat, true, true), 1e-4);
}

TEST_CASE("the encoder runs under bfloat16 autocast and in half precision") {
  auto encoder = load_encoder(tiny_model("tiny-bert"));
  EncoderInput input = padded_input();
  input.output_attentions = GENERATE(false, true);
  const auto exact = encoder(input).last_hidden_state;
  const auto exact_gradient = gradient_vector(wavy_sum(exact), encoder);

  const auto dtype = GENERATE(torch::kFloat, torch::kBFloat16, torch::kHalf);
  encoder->to(dtype);
  torch::Tensor rough;
  {
    const thaw::AutocastScope scope(torch::kCPU,
                                    dtype == torch::kFloat ? torch::kBFloat16 : torch::kFloat);
    rough = encoder(input).last_hidden_state;
  }
  CHECK(rough.scalar_type() == dtype);
  CHECK(max_error(rough, exact) > 1e-4);
  CHECK_CLOSE(rough, exact, 0.05);
  const auto error = gradient_vector(wavy_sum(rough), encoder) - exact_gradient;
  CHECK((error.norm() / exact_gradient.norm()).item<double>() < 0.05);
}

TEST_CASE("the encoder runs in inference mode and on several threads") {
  auto encoder = load_encoder(tiny_model("tiny-bert"));
  const EncoderInput input = padded_input();
  std::array<torch::Tensor, 3> results;
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (auto& result : results) {
      threads.emplace_back([&] {
        const c10::InferenceMode inference;
        result = encoder(input).last_hidden_state;
      });
    }
  }
  for (const auto& result : results) CHECK_SAME(result, encoder(input).last_hidden_state);
}

TEST_CASE("bad encoder input is refused by name") {
  auto encoder = load_encoder(tiny_model(GENERATE("tiny-bert", "tiny-xlm-roberta")));
  const auto ids = torch::full({2, 3}, 7);
  CHECK_FAILS(encoder(EncoderInput{}), "exactly one of input_ids and inputs_embeds");
  CHECK_FAILS(encoder->forward({ids[0]}), "input_ids must be [batch, length], not [3]");
  CHECK_FAILS(encoder->forward({ids * 1.0}), "input_ids must be integers");
  CHECK_FAILS(encoder->forward({ids * 100}), "input_ids holds 700, but the model takes 0 to 2");
  CHECK_FAILS(encoder->forward({-ids}), "input_ids holds -7");
  CHECK_FAILS(encoder->forward({ids, torch::ones({2, 4})}), "attention_mask must be [2, 3]");
  CHECK_FAILS(encoder->forward({ids, ids * -1e4}), "attention_mask must hold 1");
  CHECK_FAILS(encoder->forward({.input_ids = ids, .token_type_ids = ids}),
              "token_type_ids holds 7");
  CHECK_FAILS(encoder->forward({.input_ids = ids, .position_ids = ids.t()}),
              "position_ids must be");
  CHECK_FAILS(encoder->forward({.inputs_embeds = torch::ones({2, 3, 5})}), "[batch, length, 32]");
  CHECK(encoder->config().max_length() == 128);
  CHECK_NOTHROW(encoder->forward({torch::full({1, 128}, 7, torch::kInt)}));
  CHECK_FAILS(encoder->forward({torch::full({1, 129}, 7)}), "takes at most 128");
}

TEST_CASE("a new encoder is initialised as transformers does it") {
  torch::manual_seed(1);
  const EncoderConfig config{.vocab_size = 300,
                             .hidden_size = 64,
                             .num_hidden_layers = 2,
                             .num_attention_heads = 4,
                             .intermediate_size = 128,
                             .type_vocab_size = 50,
                             .initializer_range = 0.05,
                             .pad_token_id = 3};
  Encoder encoder(config);
  CHECK(encoder->is_training());
  CHECK(encoder->config() == config);
  CHECK_FALSE(encoder->word_embeddings()->weight[3].any().item<bool>());
  for (const auto& [name, parameter] : thaw::named_parameters(encoder)) {
    CAPTURE(name);
    if (parameter.dim() == 2) {
      CHECK(parameter.std().item<double>() == Catch::Approx(0.05).epsilon(0.1));
    } else {
      CHECK_SAME(parameter, torch::full_like(parameter, name.ends_with("weight") ? 1 : 0));
    }
  }
  CHECK_FAILS(Encoder(EncoderConfig{.num_attention_heads = 5}), "does not divide hidden_size 768");
}
