#include "arguments.h"

#include "flags.h"
#include "usage.h"

namespace finetune::predict {

namespace {

void describe(CLI::App& app, Arguments& to) {
  const auto option = [&](const char* flag, const char* type, auto& field, const char* help) {
    return app.add_option(flag, field, help)->type_name(type);
  };
  const auto count = [&](const char* flag, auto& field, int64_t least, const char* help) {
    return option(flag, "N", field, help)->transform(between<int64_t>(least, 1'000'000));
  };

  app.option_defaults()->group("Files");
  option("--model", "FOLDER", to.model, "A run's model/ or adapter/, or another trained model")
      ->required();
  option("--base", "FOLDER", to.base, "The model under an adapter. Default: the one that it names");
  option("--input", "FILE", to.input,
         "Lines of text, CSV, TSV, JSON Lines or CoNLL. Default: standard input");
  add_data_flags(app, to.table);
  app.add_option_function<std::string>(
         "--task", [&to](const std::string& name) { to.task = task_named(name); },
         "Refuse a model of another task. Default: the model's")
      ->type_name("NAME")
      ->check(CLI::IsMember(std::vector<std::string>(task_names.begin(), task_names.end())));
  count("--max-length", to.max_length, 3,
        "Tokens in a row. Default: as in training, and 2048 for a language model");

  app.option_defaults()->group("Labels");
  count("--top", to.top, 0, "List the probabilities of the N likeliest labels. Default: of all");
  option("--threshold", "X", to.threshold, "multi-label: the least probability. Default: 0.5")
      ->check(between(0.0, 1.0));

  app.option_defaults()->group("Continuations");
  count("--max-new-tokens", to.max_new_tokens, 1, "Default: 64");
  option("--stop", "TEXT", to.stop, "End before this text")->check([](const std::string& text) {
    return text.empty() ? "it is empty" : "";
  });
  option("--temperature", "X", to.temperature,
         "0 takes the likeliest token. Default: 0, or 1 with --top-k or --top-p")
      ->check(between(0.0, 1000.0));
  count("--top-k", to.top_k, 0, "Draw among the N likeliest tokens");
  option("--top-p", "X", to.top_p, "Draw among the likeliest tokens that add up to X")
      ->check(between(0.0, 1.0));
  option("--seed", "N", to.seed, "Decides the draws. Default: 0")
      ->transform(between<uint64_t>(0, UINT64_MAX));

  app.option_defaults()->group("Hardware");
  count("--batch-size", to.batch_size, 1, "Rows at a time. Default: by their length");
  option("--device", "NAME", to.device, "cpu, cuda or cuda:1");
  app.add_flag("--bf16", to.bf16, "Compute in bfloat16");
}

}  // namespace

Arguments parse_arguments(int argc, char** argv) {
  Arguments arguments;
  CLI::App app("Runs a trained model on texts, and writes a line of JSON for each.",
               "thaw-predict");
  describe(app, arguments);
  parse_flags(app, argc, argv);
  return arguments;
}

void check_flags_fit(const Arguments& arguments, TaskKind task) {
  using enum TaskKind;
  const auto refuse_if = [&](bool is_misplaced, const std::string& flag) {
    if (!is_misplaced) return;
    throw Usage(2,
                flag + " does not go with this model, whose task is " + std::string(name_of(task)));
  };
  refuse_if(arguments.task.value_or(task) != task,
            "--task " + std::string(name_of(arguments.task.value_or(task))));
  refuse_if(!arguments.table.pair.empty() && (task == tokens || task == causal_lm),
            "--text-pair-column");
  refuse_if(!arguments.table.label_names.empty() && task == causal_lm, "--label-names");
  refuse_if(arguments.top && task != classify && task != multi_label, "--top");
  refuse_if(arguments.threshold && task != multi_label, "--threshold");
  if (task == causal_lm) return;
  refuse_if(arguments.max_new_tokens.has_value(), "--max-new-tokens");
  refuse_if(arguments.stop.has_value(), "--stop");
  refuse_if(arguments.temperature.has_value(), "--temperature");
  refuse_if(arguments.top_k.has_value(), "--top-k");
  refuse_if(arguments.top_p.has_value(), "--top-p");
}

}  // namespace finetune::predict
