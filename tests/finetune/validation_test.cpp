// Runs without a test file, the best epoch, and stopping early.
#include <thaw/formats/read.h>
#include <thaw/formats/safetensors.h>
#include <thaw/train/checkpoint.h>

#include "best_epoch.h"
#include "finetune/program.h"

using namespace finetune::testing;

namespace {

/// The validation file has the labels of the wrong words, so training only makes it worse.
struct Worsening : Program {
  Worsening() {
    arguments.test = folder.write("wrong.csv", "text,label\na b,second\nc d,thïrd\ne f,second\n");
    flags = {"--validation", arguments.test, "--epochs", "8", "--resume"};
  }
  Flags flags;
};

}  // namespace

TEST_CASE("the best epoch has the best first metric, and then the lowest loss") {
  finetune::History history;
  history.validations = {{1, 0.1, {{"f1", 0.5}}},
                         {2, 0.9, {{"f1", 0.7}}},
                         {3, 0.8, {{"f1", 0.7}}},
                         {4, 0.8, {{"f1", 0.7}}},
                         {5, 0.1, {{"f1", 0.6}}}};
  CHECK(finetune::best_validation(history)->step == 3);
  CHECK(finetune::has_stalled(history, 2));
  CHECK_FALSE(finetune::has_stalled(history, 3));
  history.validations = {{1, 2, {{"loss", 2}}}, {2, 1, {{"loss", 1}}}, {3, 3, {{"loss", 3}}}};
  CHECK(finetune::best_validation(history)->step == 2);
}

TEST_CASE_METHOD(Worsening, "a validation file chooses the weights that are saved") {
  train("best", flags);
  const auto best = metrics("best");
  CHECK(best["train_examples"] == 160);
  CHECK(best["steps"] == 160);
  REQUIRE(best["kept_step"] < 160);
  CHECK(best["validation_loss"] < best["validations"][7]["loss"]);

  // Nothing was calibrated, so the saved model has the very loss of that epoch.
  REQUIRE(best["temperature"] == 1);
  const auto model = thaw::text::load_classifier(folder / "best/model");
  const auto batch =
      thaw::text::load_tokenizer(arguments.model)->encode_batch({"a b", "c d", "e f"});
  CHECK(model.ptr()->loss({batch.input_ids}, torch::tensor({1, 2, 1})).item<double>() ==
        Catch::Approx(best["validation_loss"].get<double>()).epsilon(1e-5));

  train("last", flags + Flags{"--keep", "last"});
  CHECK(metrics("last")["kept_step"] == 160);
  CHECK(metrics("last")["validations"] == best["validations"]);
  CHECK_FALSE(same_weights("best", "last"));

  REQUIRE(run("broken", flags, {"step 60: validation", SIGINT}).status == 128 + SIGINT);
  train("broken", flags);
  CHECK(same_weights("best", "broken"));
}

TEST_CASE_METHOD(Worsening, "a run stops when its patience ends, and stays stopped") {
  flags = flags + Flags{"--patience", "2"};
  CHECK_THAT(train("out", flags), ContainsSubstring("stopping early"));
  const auto first = metrics("out");
  CHECK(first["steps"] == first["kept_step"].get<int>() + 40);
  CHECK(first["steps"] < 160);

  const auto weights = read_bytes(folder / "out/model/model.safetensors");
  std::filesystem::remove(folder / "out/model/model.safetensors");
  train("out", flags);
  CHECK(metrics("out") == first);
  CHECK((read_bytes(folder / "out/model/model.safetensors") == weights));
}

TEST_CASE_METHOD(Program, "a run needs no test file, and no validation either") {
  train("tested", {"--max-steps", "20"});
  arguments.test.clear();
  CHECK_THAT(train("out", {"--max-steps", "20"}), ContainsSubstring("validation accuracy"));
  CHECK(same_weights("tested", "out"));
  CHECK(metrics("out")["validation_accuracy"] == metrics("out")["validations"][1]["accuracy"]);
  CHECK_FALSE(metrics("out").contains("test_accuracy"));
  CHECK_THAT(read_bytes(folder / "out/report.html"), ContainsSubstring("Validation accuracy"));

  train("blind", {"--max-steps", "2", "--validation-share", "0"});
  CHECK_FALSE(metrics("blind").contains("validation_accuracy"));
  const auto refused = run("other", {"--patience", "1", "--validation-share", "0"});
  CHECK_THAT(refused.output, ContainsSubstring("need validation examples"));
}

TEST_CASE_METHOD(Program, "a run that diverges names the step, and saves nothing of it") {
  std::filesystem::copy(arguments.model, folder / "model");
  arguments.model = folder / "model";
  auto weights = thaw::read_state_dict(arguments.model).clone();
  const int64_t rare = thaw::text::load_tokenizer(arguments.model)->token_to_id("g");
  weights.at("embeddings.word_embeddings.weight")[rare].fill_(INFINITY);
  thaw::write_safetensors(arguments.model / "model.safetensors", weights);
  arguments.train = folder.write("train.csv", task_csv(160, 1) + "g,second\n");

  const auto outcome = run("out", {"--validation-share", "0", "--checkpoint-every", "1000"});
  CHECK(outcome.status == 1);
  CHECK_THAT(outcome.output, ContainsSubstring("training diverged at step"));
  CHECK(thaw::list_checkpoints(folder / "out/checkpoints").empty());
}
