#include "arguments.h"

#include "flags.h"
#include "tasks/defaults.h"

namespace finetune {

namespace {

void describe(CLI::App& app, Arguments& to) {
  const auto option = [&](const char* flag, const char* type, auto& field, const char* help) {
    return app.add_option(flag, field, help)->type_name(type);
  };
  const auto count = [&](const char* flag, auto& field, int64_t least, const char* help) {
    return option(flag, "N", field, help)->transform(between<int64_t>(least, 1'000'000'000));
  };
  app.option_defaults()->always_capture_default();

  app.option_defaults()->group("Files");
  option("--model", "FOLDER", to.model, "A BERT-like transformers folder, or one from thaw-export")
      ->required();
  app.add_option_function<std::string>(
         "--task", [&](const std::string& name) { to.table.task = task_named(name).value(); },
         "Default: classify")
      ->type_name("NAME")
      ->check(CLI::IsMember(std::vector<std::string>(task_names.begin(), task_names.end())));
  option("--train", "FILE", to.train, "The examples: CSV, TSV, JSON Lines, CoNLL or plain text")
      ->required();
  auto* validation =
      option("--validation", "FILE", to.validation, "Examples that choose the best epoch");
  option("--test", "FILE", to.test, "Examples that only measure the result");
  option("--out", "DIR", to.out, "Receives model/, metrics.json and report.html")->required();
  add_data_flags(app, to.table);

  app.option_defaults()->group("Training");
  count("--epochs", to.epochs, 1, "Passes over the data. Default: by task and size, mostly 3");
  count("--max-steps", to.max_steps, 1, "Stop after N steps, if the epochs have not run out");
  count("--batch-size", to.batch_size, 1,
        "Examples in a step, over all processes. Default: 32; tokens 16; causal-lm 8")
      ->default_str("");
  count("--micro-batch-size", to.micro_batch_size, 1,
        "Run at most N examples at once, and add up their gradients");
  count("--max-length", to.max_length, 3, "Tokens in a row, within the model's limit");
  option("--learning-rate", "X", to.learning_rate,
         "The peak rate. Default: by task and width, such as 5e-5 for classify at 768")
      ->check(between(1e-12, 1.0));
  option("--head-learning-rate", "X", to.head_learning_rate,
         "A new output layer's peak rate. Default: 25 times that, at most 0.01")
      ->check(between(1e-12, 1.0));
  option("--validation-share", "X", to.validation_share,
         "Of --train, held out for validation. Default: 0.1, at most 500 examples")
      ->check(between(0.0, 0.5))
      ->excludes(validation);
  option("--seed", "N", to.seed, "Decides the split, the order of the data and dropout")
      ->transform(between<uint64_t>(0, UINT64_MAX));
  auto* from_scratch = app.add_flag("--from-scratch", to.from_scratch,
                                    "Start from random weights, with none frozen");

  app.option_defaults()->group("LoRA");
  auto* lora = option("--lora", "RANK", to.lora, "Train an adapter of this rank, such as 8")
                   ->transform(between<int64_t>(1, 4096))
                   ->excludes(from_scratch);
  option("--lora-alpha", "X", to.lora_alpha, "The update is scaled by X / RANK")
      ->check(between(1e-6, 1e6))
      ->needs(lora);
  option("--lora-targets", "SELECTOR", to.lora_targets, "Default: every linear layer of the layers")
      ->needs(lora);

  app.option_defaults()->group("Freezing");
  option("--schedule", "FILE|auto|none", to.schedule,
         "A freezing schedule in JSON, or auto to thaw lower layers only if the loss needs them. "
         "Default: thaw layer by layer from the top");
  option("--freeze", "SELECTOR", to.freeze, "Parts that never train, such as \"embeddings\"");
  count("--cache-mb", to.cache_mb, 0, "Memory for the outputs of frozen layers; 0 keeps none");

  app.option_defaults()->group("Stopping and resuming");
  app.add_option_function<std::string>(
         "--keep", [&](const std::string& which) { to.keeps_best = which == "best"; },
         "The epoch to save. Default: best with --validation or --patience, else last")
      ->type_name("WHICH")
      ->check(CLI::IsMember({"best", "last"}));
  count("--patience", to.patience, 1, "Stop after N epochs in a row that validate no better");
  count("--checkpoint-every", to.checkpoint_every, 0,
        "Save every N steps; 0 only at the end or on Ctrl-C. Default: each minute");
  auto* resume = app.add_flag("--resume", to.resume, "Continue the run in DIR, if there is one");
  app.add_flag("--overwrite", to.overwrite, "Replace the run in DIR")->excludes(resume);

  app.option_defaults()->group("Hardware");
  option("--device", "NAME", to.device, "cpu, cuda or cuda:1");
  app.add_flag("--bf16", to.bf16, "Train under bfloat16 autocast");
}

}  // namespace

Arguments parse_arguments(int argc, char** argv) {
  Arguments arguments;
  CLI::App app("Fine-tunes a pretrained model on your texts.", "thaw-finetune");
  describe(app, arguments);
  parse_flags(app, argc, argv);

  const TaskDefaults& defaults = defaults_of(arguments.table.task);
  if (app.count("--batch-size") == 0) arguments.batch_size = defaults.batch_size;
  if (app.count("--keep") == 0) {
    arguments.keeps_best = !arguments.validation.empty() || arguments.patience;
  }
  if (arguments.head_learning_rate && !defaults.has_new_head) {
    throw Usage(2, "--head-learning-rate: a language model has no new head");
  }
  // An unset variable in a script must not pass for a flag that was left out.
  for (const char* flag : {"--test", "--validation"}) {
    if (app.count(flag) > 0 && app[flag]->results().back().empty()) {
      throw Usage(2, std::string(flag) + ": the file's name is empty");
    }
  }
  return arguments;
}

}  // namespace finetune
