#include "resume.h"

#include <bit>

#include <nlohmann/json.hpp>

#include "core/digest.h"
#include "core/messages.h"

namespace finetune {

namespace {

using thaw::detail::Digest;

template <class Number>
void add_numbers(Digest& digest, const std::vector<Number>& numbers) {
  const std::vector<int64_t> wide(numbers.begin(), numbers.end());
  digest.add({reinterpret_cast<const char*>(wide.data()), wide.size() * sizeof(int64_t)});
}

// The checksum of a classifier's single texts is fixed: stored runs have it.
void add_examples(Digest& digest, const Dataset& dataset, TaskKind task) {
  std::vector<int32_t> classes;
  for (const auto& sample : dataset.samples) {
    add_numbers(digest, sample.row.ids);
    if (!sample.row.types.empty()) add_numbers(digest, sample.row.types);
    classes.insert(classes.end(), sample.classes.begin(), sample.classes.end());
    if (task == TaskKind::classify) continue;
    add_numbers(digest, sample.starts);
    digest.add(sample.classes.size()).add(std::bit_cast<uint64_t>(sample.score));
    digest.add(static_cast<uint64_t>(sample.continues));
  }
  add_numbers(digest, classes);
}

std::string in_hex(uint64_t number) { return thaw::detail::concat(std::hex, number); }

std::string exact(const nlohmann::json& value) { return value.dump(); }

}  // namespace

Settings describe_run(const Arguments& arguments, const Recipe& recipe, const Data& data,
                      const Model& model, bool caches) {
  Digest train, test, freezing;
  const TaskKind task = data.purpose.task;
  for (const auto& name : data.purpose.labels) train.add(name);
  add_examples(train, data.train, task);
  add_examples(train, data.validation, task);
  add_examples(test, data.test, task);
  freezing.add(recipe.freezing.to_json());

  Settings settings{{"checksum of --model", in_hex(model.checksum())},
                    {"checksum of the training data, tokenized and split", in_hex(train.value())},
                    {"checksum of the test data, tokenized", in_hex(test.value())},
                    {"checksum of the freezing schedule", in_hex(freezing.value())},
                    {"steps (--epochs, --max-steps)", exact(recipe.steps)},
                    {"--batch-size", exact(arguments.batch_size)},
                    {"--max-length", exact(data.tokenizer->max_length().value())},
                    {"--learning-rate", exact(recipe.learning_rate)},
                    {"validation examples (--validation-share)", exact(data.validation.size())},
                    {"--seed", exact(arguments.seed)},
                    {"--from-scratch", exact(arguments.from_scratch)},
                    {"--bf16", exact(arguments.bf16)},
                    {"cache in use (--cache-mb)", exact(caches)}};

  // These are listed only where they apply, so that a run from before they existed resumes.
  const auto add = [&](const char* name, const auto& value) {
    if (value) settings[name] = exact(*value);
  };
  if (task != TaskKind::classify) settings["--task"] = name_of(task);
  if (recipe.is_automatic) settings["--schedule"] = "auto";
  if (arguments.keeps_best) settings["--keep"] = "best";
  add("--head-learning-rate", recipe.head_learning_rate);
  add("--micro-batch-size", arguments.micro_batch_size);
  add("--patience", arguments.patience);
  add("--lora", arguments.lora);
  if (arguments.lora) {
    settings["--lora-alpha"] = exact(arguments.lora_alpha);
    settings["--lora-targets"] = '"' + thaw::detail::printable(arguments.lora_targets) + '"';
  }
  return settings;
}

}  // namespace finetune
