#include "resume.h"

#include <span>
#include <sstream>

#include <ATen/ops/tensor.h>
#include <nlohmann/json.hpp>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace finetune {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Validation, step, loss, accuracy)

namespace {

class Digest {
 public:
  void add(const void* bytes, size_t size) { value_ = XXH3_64bits_withSeed(bytes, size, value_); }
  void add(const auto& values) { add(values.data(), std::span(values).size_bytes()); }
  void add(const Dataset& dataset) {
    for (const auto& text : dataset.texts) add(std::vector<int64_t>(text.begin(), text.end()));
    add(dataset.labels);
  }

  std::string text() const {
    std::ostringstream text;
    text << std::hex << value_;
    return text.str();
  }

 private:
  uint64_t value_ = 0;
};

std::string exact(const nlohmann::json& value) { return value.dump(); }

}  // namespace

Settings describe_run(const Arguments& arguments, const Recipe& recipe, const Data& data,
                      const thaw::text::Encoder& encoder, bool caches) {
  Digest train, test, model, freezing;
  for (const auto& name : data.label_names) train.add(name);
  train.add(data.train);
  train.add(data.validation);
  test.add(data.test);
  for (const auto& parameter : encoder->parameters()) {
    const auto values = parameter.cpu().contiguous();
    model.add(values.const_data_ptr(), values.nbytes());
  }
  const auto config = encoder->config();
  model.add(exact({config.num_attention_heads, config.hidden_act, config.hidden_dropout_prob,
                   config.attention_probs_dropout_prob, config.layer_norm_eps}));
  freezing.add(recipe.freezing.to_json());

  return {{"checksum of --model", model.text()},
          {"checksum of the training data, tokenized and split", train.text()},
          {"checksum of the test data, tokenized", test.text()},
          {"checksum of the freezing schedule", freezing.text()},
          {"steps (--epochs, --max-steps)", exact(recipe.steps)},
          {"--batch-size", exact(arguments.batch_size)},
          {"--max-length", exact(data.train.tokenizer->max_length().value())},
          {"--learning-rate", exact(recipe.learning_rate)},
          {"--head-learning-rate", exact(recipe.head_learning_rate)},
          {"validation examples (--validation-share)", exact(data.validation.size())},
          {"--seed", exact(arguments.seed)},
          {"--from-scratch", exact(arguments.from_scratch)},
          {"--bf16", exact(arguments.bf16)},
          {"cache in use (--cache-mb)", exact(caches)}};
}

thaw::Progress to_progress(const History& history) {
  return {.step = history.steps(),
          .numbers = {{"train_seconds", history.train_seconds}},
          .texts = {{"validations", exact(history.validations)}},
          .tensors = {{"losses", at::tensor(history.losses)}}};
}

History to_history(const thaw::Progress& progress) {
  const auto& losses = progress.tensors.at("losses");
  const auto* first = losses.data_ptr<float>();
  return {.losses = std::vector<float>(first, first + losses.numel()),
          .validations = nlohmann::json::parse(progress.texts.at("validations")),
          .train_seconds = progress.numbers.at("train_seconds")};
}

}  // namespace finetune
