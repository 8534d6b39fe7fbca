#include "resume.h"

#include <nlohmann/json.hpp>

#include "core/digest.h"
#include "core/messages.h"

namespace finetune {

namespace {

using thaw::detail::Digest;

std::string_view bytes_of(const std::vector<int64_t>& numbers) {
  return {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(int64_t)};
}

void add_examples(Digest& digest, const Dataset& dataset) {
  for (const auto& text : dataset.texts) digest.add(bytes_of({text.begin(), text.end()}));
  digest.add(bytes_of(dataset.labels));
}

std::string in_hex(const Digest& digest) { return thaw::detail::concat(std::hex, digest.value()); }

std::string exact(const nlohmann::json& value) { return value.dump(); }

}  // namespace

Settings describe_run(const Arguments& arguments, const Recipe& recipe, const Data& data,
                      const thaw::text::Encoder& encoder, bool caches) {
  Digest train, test, model, freezing;
  for (const auto& name : data.label_names) train.add(name);
  add_examples(train, data.train);
  add_examples(train, data.validation);
  add_examples(test, data.test);
  for (const auto& parameter : encoder->parameters()) {
    const auto values = parameter.cpu().contiguous();
    model.add({static_cast<const char*>(values.const_data_ptr()), values.nbytes()});
  }
  const auto config = encoder->config();
  model.add(exact({config.num_attention_heads, config.hidden_act, config.hidden_dropout_prob,
                   config.attention_probs_dropout_prob, config.layer_norm_eps}));
  freezing.add(recipe.freezing.to_json());

  return {{"checksum of --model", in_hex(model)},
          {"checksum of the training data, tokenized and split", in_hex(train)},
          {"checksum of the test data, tokenized", in_hex(test)},
          {"checksum of the freezing schedule", in_hex(freezing)},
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

}  // namespace finetune
