#include "finetune/program.h"

#include <thaw/freeze/schedule.h>

using namespace finetune::testing;

TEST_CASE_METHOD(Program, "the program thaws from the top, learns, calibrates and exports") {
  arguments.model = fixture("models") / GENERATE("tiny-bert", "tiny-xlm-roberta");
  const auto output = train("out", {"--epochs", "6"});
  CHECK_THAT(output, ContainsSubstring("step 1/90") && ContainsSubstring(" left") &&
                         ContainsSubstring("encoder.layer.2") && !ContainsSubstring("\r"));

  const auto result = metrics("out");
  CHECK(result["steps"] == 90);
  CHECK(result["train_seconds"] > 0);
  CHECK(result["test_accuracy"] > 0.8);  // 0.875 is all that the wrong labels allow.
  CHECK(result["temperature"] != 1);
  CHECK(result["ece_before"] != result["ece_after"]);
  CHECK(result["validations"].size() == 6);
  REQUIRE(result["thaws"].size() == 4);
  CHECK(result["thaws"][0]["change"] == "thawed encoder.layer.2");
  CHECK(result["thaws"][3]["change"] == "thawed embeddings");
  CHECK(result["thaws"][3]["step"] == 20);
  REQUIRE(result["layers"].size() == 4);
  CHECK(result["layers"][3]["cka"] < 0.999);
  CHECK(result["layers"][3]["probe_accuracy"] > 0.8);
  CHECK_THAT(output, ContainsSubstring(R"(train.csv: 160 rows; texts from "text", labels from)"));
  CHECK_THAT(read_bytes(folder / "out/report.html"),
             ContainsSubstring("thïrd") && !ContainsSubstring("<b>") &&
                 ContainsSubstring(" on train.csv<") &&
                 !ContainsSubstring(folder.path().filename().string()));
  check_export("out");

  auto curves = read_curves(folder / "out/tensorboard");
  CHECK(curves["train/loss"].size() == 90);
  CHECK(curves["train/loss"].at(0).second == Catch::Approx(std::log(3)));
  CHECK(curves["train/learning_rate"].at(3).second == Catch::Approx(2e-3));
  CHECK(steps_of(curves["validation/accuracy"]) == std::vector<int64_t>{15, 30, 45, 60, 75, 90});
  CHECK(curves["validation/loss"].at(5).second == result["validations"][5]["loss"].get<float>());
  CHECK(curves["test/accuracy"].at(0).second == result["test_accuracy"].get<float>());
}

TEST_CASE_METHOD(Program, "a run that is interrupted or killed resumes to the same bits") {
  // The lower layers go through the cache, and the top one thaws when the validation loss stalls.
  const auto schedule = folder / "schedule.json";
  thaw::FreezeSchedule::on_plateau({"encoder.layer.2"}, {.min_delta = 10}).write(schedule);
  const Flags flags{"--epochs", "12",       "--schedule",
                    schedule,   "--freeze", "embeddings, encoder.layer.0"};
  CHECK_THAT(train("whole", flags), ContainsSubstring("keeping the outputs"));
  CHECK(metrics("whole")["thaws"][0]["step"] == 30);
  CHECK(metrics("whole")["layers"][1]["cka"].get<double>() == Catch::Approx(1));

  const auto resuming = flags + Flags{"--resume", "--checkpoint-every", "13"};
  const auto stopped = run("broken", flags + Flags{"--resume"}, {"step 15: validation", SIGINT});
  REQUIRE(stopped.status == 128 + SIGINT);
  CHECK_FALSE(std::filesystem::exists(folder / "broken/metrics.json"));
  const auto killed = run("broken", resuming, {"step 90: validation", SIGKILL});
  REQUIRE(killed.status == 128 + SIGKILL);
  CHECK_THAT(killed.output, ContainsSubstring("resuming at step"));

  const auto changed = run("broken", resuming + Flags{"--batch-size", "4"});
  CHECK(changed.status == 1);
  CHECK_THAT(changed.output, ContainsSubstring("--batch-size: 8, now 4"));

  CHECK_THAT(train("broken", resuming), ContainsSubstring("resuming at step"));
  CHECK(same_weights("whole", "broken"));
  auto whole = metrics("whole"), broken = metrics("broken");
  whole.erase("train_seconds");
  broken.erase("train_seconds");
  CHECK(whole == broken);
  CHECK(read_curves(folder / "whole/tensorboard") == read_curves(folder / "broken/tensorboard"));
  CHECK_THAT(train("broken", resuming), ContainsSubstring("already finished"));
}

TEST_CASE_METHOD(Program, "the seed and bfloat16 change the result, and the test file does not") {
  const Flags flags{"--max-steps", "12", "--schedule", "none"};
  train("base", flags);
  CHECK(metrics("base")["steps"] == 12);
  CHECK(metrics("base")["thaws"].empty());
  train("seed", flags + Flags{"--seed", "1"});
  CHECK_FALSE(same_weights("base", "seed"));
  train("bf16", flags + Flags{"--bf16"});
  CHECK_FALSE(same_weights("base", "bf16"));
  check_export("bf16");

  arguments.test = folder.write("other.csv", task_csv(5, 3));
  const auto output = train("test", flags, {.terminal = true});
  CHECK(same_weights("base", "test"));
  CHECK_THAT(output, ContainsSubstring("[==============================] step 12/12"));
}

TEST_CASE_METHOD(Program, "the demo's encoder fits the demo's training data from scratch") {
  const std::filesystem::path demo = FINETUNE_DEMO;
  arguments = {demo / "small-bert", demo / "train.csv", demo / "train.csv"};
  train("out", {"--from-scratch", "--epochs", "20", "--validation-share", "0"});
  CHECK(metrics("out")["test_accuracy"] > 0.9);
  CHECK(metrics("out")["temperature"] == 1);
}

TEST_CASE_METHOD(Program, "a thaw that cannot happen gets a warning") {
  CHECK_THAT(train("short", {"--max-steps", "1"}),
             ContainsSubstring("will not thaw: the run ends after 1 step,") &&
                 ContainsSubstring("after 1 step in"));
  CHECK_THAT(train("meant", {"--max-steps", "8", "--freeze", "embeddings"}),
             !ContainsSubstring("will not thaw"));

  const auto schedule = folder / "schedule.json";
  thaw::FreezeSchedule::on_plateau({"encoder.layer.2"}).write(schedule);
  const Flags flags{"--max-steps", "2", "--validation-share", "0", "--schedule", schedule};
  CHECK_THAT(train("blind", flags), ContainsSubstring("on_plateau needs validation examples"));
}

TEST_CASE_METHOD(Program, "a mistake ends the program with its cause, and nothing is written") {
  const auto late_head = folder / "late.json";
  thaw::FreezeSchedule::top_down("head", {.every = 45}).write(late_head);
  const std::tuple<Flags, int, std::string> mistakes[] = {
      {{"--learning-rate", "nan"}, 2, "--learning-rate: \"nan\" is not a number"},
      {{"--train", folder.write("bad.csv", "text,label\na,b\nc\n")}, 1, "bad.csv:3: this row has"},
      {{"--freeze", "embedings"}, 1, "Did you mean \"embeddings\"?"},
      {{"--freeze", "head"}, 1, "the head starts at zero and never trains"},
      {{"--schedule", late_head}, 1, "the head starts at zero and never trains"},
      {{"--seed", "1", "--seed=2"}, 2, "--seed is given twice"},
      {{"--bf16", "--bf16"}, 2, "--bf16 is given twice"},
      {{"--encoding", "klingon"}, 2, "\"klingon\" is not an encoding"},
      {{"--task", "ner"}, 2, "ner not in {classify,regress,multi-label,tokens,causal-lm}"},
      {{"--task", "regress"}, 1, "train.csv:"},
      {{"--lora-alpha", "4"}, 2, "--lora-alpha requires --lora"},
      {{"--lora", "4", "--from-scratch"}, 2, "excludes"},
      {{"--task", "causal-lm", "--head-learning-rate", "0.1"}, 2, "has no new head"},
      {{"--test", ""}, 2, "--test: the file's name is empty"},
      {{"--device", "gpu0"}, 2, "--device: \"gpu0\" is not a device"},
  };
  for (const auto& [flags, status, message] : mistakes) {
    const auto outcome = run("out", flags);
    CHECK(outcome.status == status);
    CHECK_THAT(outcome.output, ContainsSubstring(message));
  }
  CHECK_FALSE(std::filesystem::exists(folder / "out"));
}

TEST_CASE_METHOD(Program, "--freeze goes with a schedule for everything") {
  const auto schedule =
      folder.write("all.json", R"({"rules": [{"select": "*", "unfreeze_at": 1}]})");
  train("out", {"--max-steps", "4", "--schedule", schedule, "--freeze", "embeddings"});
  CHECK(metrics("out")["thaws"].size() == 1);
  CHECK(metrics("out")["layers"][0]["cka"].get<double>() == Catch::Approx(1));
}

TEST_CASE_METHOD(Program, "control characters and broken names reach no terminal and no page") {
  arguments.train = arguments.test =
      folder.write("caf\xE9\x1B[2J.csv", "a,\x1B[31mred\nb,\xC2\x9Bx\nc,\x1B[31mred\n");
  const auto good = train("out\x07", {"--max-steps", "1", "--no-header"});
  const auto bad = run("other", {"--model", folder / "no\x1B[2J"}).output;
  for (const auto& text : {good, bad, read_bytes(folder / "out\x07/report.html")}) {
    CHECK(text.find_first_of("\x1B\x07\x9B\xE9") == std::string::npos);
    CHECK_THAT(text, ContainsSubstring(R"(\x1b[2J)"));
  }
}

TEST_CASE_METHOD(Program, "the program trains on a GPU", "[cuda]") {
  train("out", {"--epochs", "6", "--device", cuda_device().str(), "--bf16", "--freeze",
                "embeddings, encoder.layer.0"});
  CHECK(metrics("out")["test_accuracy"] > 0.8);
  check_export("out");
}

TEST_CASE_METHOD(Program, "MiniLM learns the demo's intents in a few steps", "[hub]") {
  const std::filesystem::path demo = FINETUNE_DEMO;
  arguments = {hub_model("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors"),
               demo / "train.csv", demo / "test.csv"};
  train("out", {"--epochs", "2"});
  CHECK(metrics("out")["test_accuracy"] > 0.75);
  check_export("out");
}
