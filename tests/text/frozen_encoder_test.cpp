// The encoder under a Freezer and a FrozenCache.
#include <thaw/core/autocast.h>
#include <thaw/freeze/cache.h>
#include <thaw/freeze/freezer.h>
#include <thaw/ops/linear.h>
#include <thaw/text/classifier.h>
#include <thaw/train/adamw.h>

#include "support/testing.h"

namespace {

using ExampleIds = std::vector<int64_t>;

/// Example i has from 1 to 23 tokens, none of them special.
thaw::text::EncoderInput input_of_examples(const ExampleIds& ids) {
  std::vector<torch::Tensor> rows;
  for (const int64_t id : ids)
    rows.push_back((torch::arange(id * 5 % 23 + 1) * 13 + id) % 200 + 10);
  const auto tokens = torch::nn::utils::rnn::pad_sequence(rows, /*batch_first=*/true);
  return {.input_ids = tokens, .attention_mask = tokens != 0};
}

/// Trains through two thaws. With `clear_every`, as if it had been resumed that often.
torch::Tensor fine_tuned_weights(const std::string& name, at::ScalarType dtype, bool with_cache,
                                 int64_t clear_every = thaw::never) {
  torch::manual_seed(0);
  thaw::text::SequenceClassifier model(
      thaw::text::load_encoder(thaw::testing::fixture("models/" + name)),
      thaw::text::SequenceClassifierOptions{.labels = {"a", "b", "c"}});
  model->train();
  thaw::Freezer freezer(
      model, thaw::FreezeSchedule::top_down("embeddings, encoder.layer.*", {.every = 5}));
  thaw::AdamW optimizer(model->parameters(), {.eps = 1e-4});
  thaw::FrozenCache cache(model, "embeddings, encoder.layer.*", {.batch_misses = true});
  for (int64_t step = 0; step < 15; ++step) {
    const ExampleIds ids = {step % 7, (step * 3 + 1) % 7, 7 + step % 4};
    const auto tokens = input_of_examples(ids).input_ids;
    const auto mask = tokens != 0;
    const auto labels = torch::tensor(ids) % 3;
    if (step % clear_every == 0) cache.clear();
    freezer.apply(step);
    optimizer.zero_grad();
    const auto forward = [&] { return model->loss({tokens, mask}, labels); };
    torch::Tensor loss;
    {
      const thaw::AutocastScope autocast(torch::kCPU, dtype);
      loss = with_cache ? cache.run({ids, mask}, forward) : forward();
    }
    loss.backward();
    optimizer.step();
  }
  CHECK((cache.stats().hits > 0) == with_cache);
  return torch::nn::utils::parameters_to_vector(model->parameters());
}

void check_misses_batch_exactly(const std::filesystem::path& folder, at::ScalarType dtype) {
  auto encoder = thaw::text::load_encoder(folder);
  const auto frozen = thaw::freeze(encoder);
  const thaw::AutocastScope autocast(torch::kCPU, dtype);
  const auto hidden = [&](thaw::FrozenCache& cache, const ExampleIds& ids) {
    const auto input = input_of_examples(ids);
    return cache.run({ids, input.attention_mask},
                     [&] { return encoder->forward(input).last_hidden_state; });
  };
  ExampleIds all(16);
  std::iota(all.begin(), all.end(), 0);
  thaw::FrozenCache alone(encoder, "embeddings, encoder.layer.*");
  thaw::FrozenCache together(encoder, "embeddings, encoder.layer.*", {.batch_misses = true});
  hidden(together, {5, 0});
  hidden(together, {9, 5, 14, 2});
  const auto expected = hidden(alone, all);
  CHECK_SAME(hidden(together, all), expected);
  const thaw::ops::ExactRowsScope as_in_the_cache;
  CHECK_CLOSE(expected, encoder->forward(input_of_examples(all)).last_hidden_state, 1e-5);
}

}  // namespace

TEST_CASE("fine-tuning with the cache matches fine-tuning without, and resumes exactly") {
  const thaw::testing::LogCapture log;
  const std::string name = GENERATE("tiny-bert", "tiny-xlm-roberta");
  const auto dtype = GENERATE(torch::kFloat32, torch::kBFloat16);
  const auto weights = fine_tuned_weights(name, dtype, true);
  CHECK_CLOSE(weights, fine_tuned_weights(name, dtype, false), 1e-5);
  CHECK_SAME(weights, fine_tuned_weights(name, dtype, true, 3));
  CHECK(std::ranges::all_of(log.lines, [](const auto& line) { return line.starts_with("step "); }));
}

TEST_CASE("the encoder's misses have the same bits together as alone") {
  check_misses_batch_exactly(thaw::testing::fixture("models/tiny-bert"),
                             GENERATE(torch::kFloat32, torch::kBFloat16));
}

TEST_CASE("MiniLM's misses have the same bits together as alone", "[hub]") {
  check_misses_batch_exactly(
      thaw::testing::hub_model("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors"),
      GENERATE(torch::kFloat32, torch::kBFloat16));
}

TEST_CASE("the cached encoder is right for other token types, hidden states and attentions") {
  const thaw::testing::LogCapture quiet;
  auto encoder = thaw::text::load_encoder(thaw::testing::fixture("models/tiny-bert"));
  const auto frozen = thaw::freeze(encoder);
  thaw::FrozenCache cache(encoder, "embeddings, encoder.layer.*");
  const ExampleIds ids = {1, 2, 3};
  auto input = input_of_examples(ids);
  const auto all = [&] {
    auto output = encoder->forward(input);
    return thaw::detail::collect_tensors(output);
  };
  cache.run({ids, input.attention_mask}, all);
  SECTION("token types") { input.token_type_ids = torch::ones_like(input.input_ids); }
  SECTION("hidden states") { input.output_hidden_states = true; }
  SECTION("attentions") { input.output_attentions = true; }
  for (int epoch = 0; epoch < 2; ++epoch) {
    const auto actual = cache.run({ids, input.attention_mask}, all);
    const auto expected = all();
    REQUIRE(actual.size() == expected.size());
    for (size_t i = 0; i < actual.size(); ++i) CHECK_CLOSE(actual[i], expected[i], 1e-5);
  }
}
