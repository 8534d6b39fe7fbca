// The program on each task and kind of model.
#include "finetune/every_task.h"

#include <thaw/formats/read.h>

#include "finetune/program.h"
#include "measure.h"
#include "model/trained.h"

using namespace finetune::testing;
using finetune::TaskKind;

namespace {

struct EveryTask : Program {
  /// A name that does not start with "tiny-" is an export's.
  void use(TaskKind task, const std::string& model) {
    arguments.table.task = task;
    arguments.model =
        model.starts_with("tiny-") ? fixture("models") / model : tiny_export(folder, model);
    arguments.train = folder.write("train.txt", data_for(task, 160, 1));
    arguments.test = folder.write("test.txt", data_for(task, 48, 2));
    flags = {"--task", std::string(finetune::name_of(task))};
  }

  /// The first metric, and what a model that has learnt nothing is far from.
  void check_learnt(const std::string& out) const {
    const auto result = metrics(out);
    switch (arguments.table.task) {
      case TaskKind::classify:
        CHECK(result["test_accuracy"] > 0.8);
        break;
      case TaskKind::regress:
        CHECK(result["test_spearman"] > 0.8);
        break;
      case TaskKind::causal_lm:
        CHECK(result["test_loss"] < result["validations"][0]["loss"].get<double>() - 0.1);
        CHECK(result["test_loss"] < 3.3);  // A guess has 3.9.
        break;
      default:
        CHECK(result["test_f1"] > 0.8);
    }
  }

  /// Whoever loads the folder must find the figures that the run reported.
  void check_folder(const std::string& out, const std::string& part) const {
    const auto trained = finetune::load_trained(folder / out / part);
    CHECK(trained.purpose.task == arguments.table.task);
    const auto data = finetune::load_data(arguments, trained.anatomy);
    CHECK(trained.purpose.labels == data.purpose.labels);
    const auto reported = metrics(out);
    const auto scores = finetune::measure(*trained.model, data.test, 5, thaw::OneProcess())->scores;
    CHECK(scores.metrics[1].second ==
          Catch::Approx(reported["test_" + scores.metrics[1].first].get<double>()).epsilon(1e-4));
    if (arguments.table.task != TaskKind::regress) return;

    // The saved head gives scores on the scale of the data.
    finetune::Rows rows(data.test.size());
    std::iota(rows.begin(), rows.end(), 0);
    const auto errors = trained.model->logits(data.test.batch(rows).tokens).flatten() -
                        torch::tensor(scores.truths);
    CHECK(errors.square().mean().sqrt().item<double>() ==
          Catch::Approx(reported["test_rmse"].get<double>()).epsilon(1e-3));
  }

  void check_trains_with_and_without_lora() {
    flags = flags + Flags{"--epochs", "10", "--learning-rate", "5e-3"};
    CHECK_THAT(train("out", flags), !ContainsSubstring("warning"));
    check_learnt("out");
    check_folder("out", "model");
    CHECK_FALSE(metrics("out")["layers"].empty());
    CHECK(read_curves(folder / "out/tensorboard")["validation/loss"].size() == 10);

    CHECK_THAT(train("lora", flags + Flags{"--lora", "4"}), !ContainsSubstring("warning"));
    const auto result = metrics("lora");
    CHECK(result["validation_loss"] < result["validations"][0]["loss"]);
    CHECK(result["layers"].front()["cka"].get<double>() == Catch::Approx(1));
    CHECK(result["layers"].back()["cka"] < 0.9999);
    check_folder("lora", "model");
    check_folder("lora", "adapter");
  }

  /// With all that has state at once.
  void check_resumes(const std::string& frozen) {
    flags =
        flags +
        Flags{
            "--epochs",     "12", "--lora",   "2",    "--keep",  "best", "--micro-batch-size", "5",
            "--max-length", "9",  "--freeze", frozen, "--resume"};
    CHECK_THAT(train("whole", flags), ContainsSubstring("the cache served"));
    REQUIRE(run("broken", flags, {": validation", SIGINT}).status == 128 + SIGINT);
    CHECK_THAT(train("broken", flags), ContainsSubstring("resuming at step"));
    CHECK(same_weights("whole", "broken"));
    CHECK(metrics("whole")["validations"] == metrics("broken")["validations"]);
    CHECK(read_curves(folder / "whole/tensorboard") == read_curves(folder / "broken/tensorboard"));
  }

  /// Without dropout, which a frozen module and a Llama's layers lack.
  void check_parts_add_up() {
    flags = flags + Flags{"--max-steps", "18", "--batch-size", "7", "--schedule", "none"};
    train("whole", flags);
    std::vector<std::string> others{"parts"};
    train("parts", flags + Flags{"--micro-batch-size", "3"});
    if (!std::string_view(THAW_MPIEXEC).empty())
      train(others.emplace_back("ranks"), flags, {.ranks = 2});

    const auto losses = read_curves(folder / "whole/tensorboard")["train/loss"];
    for (const auto& other : others) {
      INFO(other);
      const auto others_losses = read_curves(folder / other / "tensorboard")["train/loss"];
      for (size_t step = 0; step < losses.size(); ++step) {
        CHECK(others_losses.at(step).second == Catch::Approx(losses[step].second).epsilon(1e-4));
      }
      const auto expected = metrics("whole")["validations"][0];
      for (const auto& [name, value] : expected.items()) {
        CHECK(metrics(other)["validations"][0][name].get<double>() ==
              Catch::Approx(value.get<double>()).epsilon(1e-3));
      }
    }
  }

  Flags flags;
};

}  // namespace

TEST_CASE_METHOD(EveryTask, "the encoder learns each task, whole and by an adapter") {
  const auto [task, model] = GENERATE(table<TaskKind, std::string>({
      {TaskKind::classify, "tiny-roberta"},
      {TaskKind::regress, "tiny-bert"},
      {TaskKind::multi_label, "tiny-distilbert"},
      {TaskKind::tokens, "tiny-bert"},
  }));
  CAPTURE(task, model);
  use(task, model);
  check_trains_with_and_without_lora();
}

TEST_CASE_METHOD(EveryTask, "an export learns each task, whole and by an adapter", "[exports]") {
  const auto [task, model] = GENERATE(table<TaskKind, std::string>({
      {TaskKind::classify, "decoder"},
      {TaskKind::regress, "mpnet"},
      {TaskKind::multi_label, "bert"},
      {TaskKind::tokens, "modernbert"},
      {TaskKind::causal_lm, "gpt2"},
  }));
  CAPTURE(task, model);
  use(task, model);
  check_trains_with_and_without_lora();
}

TEST_CASE_METHOD(EveryTask, "each task of the encoder resumes to the same bits") {
  use(GENERATE(TaskKind::regress, TaskKind::multi_label, TaskKind::tokens), "tiny-bert");
  check_resumes("encoder.layer.0");
}

TEST_CASE_METHOD(EveryTask, "a language model resumes to the same bits", "[exports]") {
  use(TaskKind::causal_lm, "llama");
  check_resumes("model.layers.0");
}

TEST_CASE_METHOD(EveryTask, "micro-batches and ranks give the whole batch's result") {
  use(GENERATE(TaskKind::regress, TaskKind::multi_label, TaskKind::tokens), "tiny-bert");
  turn_dropout_off();
  check_parts_add_up();
}

TEST_CASE_METHOD(EveryTask, "a language model's parts are weighted by their tokens", "[exports]") {
  use(TaskKind::causal_lm, "llama");
  flags = flags + Flags{"--freeze", "**.self_attn"};
  check_parts_add_up();
}

TEST_CASE_METHOD(EveryTask, "what was trained from an export is an export itself", "[exports]") {
  use(TaskKind::classify, "mpnet");
  train("out", {"--epochs", "4"});
  const auto graph = thaw::state_dict(thaw::load_exported(folder / "out/model"));
  CHECK(graph.at("classifier.out_proj.weight").size(0) == 3);
  for (const auto& [name, weight] : thaw::read_state_dict(folder / "out/model/model.safetensors")) {
    CHECK(torch::equal(graph.at(name), weight));
  }
  CHECK_THAT(train("again", {"--model", folder / "out/model", "--max-steps", "1"}),
             ContainsSubstring("keeping the model's head"));
  CHECK_FAILS(finetune::load_trained(folder / "out/model", {.base = arguments.model}),
              "--base is for");
  CHECK_THAT(run("other", {"--task", "tokens"}).output,
             ContainsSubstring("Export the model again with --task tokens"));
}

TEST_CASE_METHOD(EveryTask, "an encoder is refused as a language model") {
  const auto outcome = run("out", {"--task", "causal-lm"});
  CHECK(outcome.status == 1);
  CHECK_THAT(outcome.output, ContainsSubstring("is a bidirectional encoder"));
  arguments.model = folder.write("gpt/config.json", R"({"model_type": "gpt2"})").parent_path();
  CHECK_THAT(
      run("out", {"--task", "causal-lm"}).output,
      ContainsSubstring("thaw-export " + arguments.model.string() + " --task causal-lm --out"));
  CHECK_FAILS(finetune::load_trained(fixture("models/tiny-bert")), "has no trained head");
}

TEST_CASE_METHOD(EveryTask, "an adapter has its own flags, and goes with the run that wrote it") {
  const Flags lora{"--max-steps",  "8", "--lora",         "3",
                   "--lora-alpha", "5", "--lora-targets", "**.query"};
  CHECK_THAT(train("out", lora), ContainsSubstring("LoRA on 3 layers"));
  const auto config = nlohmann::json::parse(read_bytes(folder / "out/adapter/adapter_config.json"));
  CHECK(config["r"] == 3);
  CHECK(config["lora_alpha"] == 5);
  CHECK(config["task_type"] == "SEQ_CLS");
  const auto adapter = thaw::read_state_dict(folder / "out/adapter/adapter_model.safetensors");
  CHECK(adapter.contains("base_model.model.classifier.weight"));
  CHECK(
      adapter.contains("base_model.model.bert.encoder.layer.2.attention.self.query.lora_B.weight"));
  check_export("out");

  CHECK_THAT(run("out", {"--max-steps", "8", "--resume"}).output,
             ContainsSubstring("--lora: 3, now not given"));
  train("out", lora + Flags{"--overwrite", "--seed", "1"});
  train("out", {"--max-steps", "1", "--overwrite"});
  CHECK_FALSE(std::filesystem::exists(folder / "out/adapter"));

  folder.write("out/adapter/adapter_config.json", "mine");
  CHECK_THAT(run("out", lora + Flags{"--overwrite"}).output,
             ContainsSubstring("no record of writing"));
  train("out", {"--max-steps", "1", "--overwrite"});
  CHECK(read_bytes(folder / "out/adapter/adapter_config.json") == "mine");
}

TEST_CASE_METHOD(EveryTask, "on a device the program waits only to read ten steps' losses",
                 "[exports]") {
  const auto [task, model] = GENERATE(table<TaskKind, std::string>({
      {TaskKind::classify, "tiny-roberta"},
      {TaskKind::tokens, "tiny-bert"},
      {TaskKind::regress, "bert"},
      {TaskKind::causal_lm, "gpt2"},
  }));
  CAPTURE(task, model);
  use(task, model);
  // Both runs end within the first epoch, so they differ by twenty steps alone.
  const auto waits_in = [&](const std::string& steps) {
    const auto file = folder / ("waits in " + steps);
    train(steps,
          flags + Flags{"--device", "simulated", "--batch-size", "2", "--micro-batch-size", "1",
                        "--max-steps", steps, "--keep", "last"},
          {.shell =
               "export LD_PRELOAD=" SIMULATED_DEVICE " SIMULATED_WAITS='" + file.string() + "'"});
    return std::ranges::count(read_bytes(file), '\n');
  };
  CHECK(waits_in("40") - waits_in("20") == 2);
}
