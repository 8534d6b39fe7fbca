// --schedule auto, on each task and kind of model.
#include "finetune/every_task.h"
#include "finetune/program.h"

using namespace finetune::testing;
using finetune::TaskKind;

namespace {

struct Automatic : Program {
  void use(TaskKind task) {
    arguments.train = folder.write("train.txt", data_for(task, 160, 1));
    arguments.test = folder.write("test.txt", data_for(task, 48, 2));
    flags = flags + Flags{"--task", std::string(finetune::name_of(task))};
  }

  /// The first limit is 0.45 of the loss of a constant answer, or a little less if the look is
  /// late.
  void check_learns_from(double baseline) {
    const auto output = train("out", flags + Flags{"--epochs", "10", "--learning-rate", "5e-3"});
    CHECK_THAT(output, ContainsSubstring("the limit of") && !ContainsSubstring("warning"));
    const auto result = metrics("out");
    CHECK(result["decisions"][0]["limit"].get<double>() ==
          Catch::Approx(0.44 * baseline).epsilon(0.1));
    CHECK(result["validation_loss"].get<double>() < baseline);
  }

  void check_resumes(int ranks) {
    flags = flags + Flags{"--epochs", "30", "--resume"};
    train("whole", flags, {.ranks = ranks});
    for (const char* line : {"step 15: validation", "step 90: validation"}) {
      const auto stopped = run("broken", flags, {line, SIGINT, false, ranks});
      REQUIRE_THAT(stopped.output, ContainsSubstring("interrupted: saved"));
    }
    CHECK_THAT(run("broken", {"--schedule", "none", "--epochs", "30", "--resume"}).output,
               ContainsSubstring("--schedule"));
    train("broken", flags, {.ranks = ranks});
    CHECK(same_weights("whole", "broken"));
    CHECK_FALSE(metrics("whole")["thaws"].empty());
    CHECK(metrics("whole")["decisions"] == metrics("broken")["decisions"]);
  }

  Flags flags{"--schedule", "auto"};
};

}  // namespace

TEST_CASE_METHOD(Automatic, "auto holds each task to the loss of a constant answer") {
  // Three even classes; unit variance; labels that apply to 5 rows in 9; tags as 1 : 1 : 1 : 3.
  const auto [task, baseline] = GENERATE(table<TaskKind, double>({{TaskKind::classify, 1.10},
                                                                  {TaskKind::regress, 1},
                                                                  {TaskKind::multi_label, 0.69},
                                                                  {TaskKind::tokens, 1.24}}));
  CAPTURE(task);
  use(task);
  check_learns_from(baseline);
}

TEST_CASE_METHOD(Automatic, "auto trains an exported language model", "[exports]") {
  arguments.model = tiny_export(folder, GENERATE("gpt2", "llama"));
  use(TaskKind::causal_lm);
  train("out", flags + Flags{"--epochs", "10", "--learning-rate", "5e-3"});
  const auto result = metrics("out");
  CHECK(result["decisions"].back()["training_layers"] == result["decisions"].back()["layers"]);
  CHECK(result["test_loss"] < 1.5);  // The words' frequencies give 2.1.
}

TEST_CASE_METHOD(Automatic, "auto thaws an export's shared parts, and resumes", "[exports]") {
  arguments.model = tiny_export(folder, "mpnet");
  check_resumes(0);
  CHECK_THAT(metrics("whole")["thaws"].dump(), ContainsSubstring("relative_attention_bias"));
}

TEST_CASE_METHOD(Automatic, "auto's decisions are printed, recorded and drawn") {
  const auto output = train("out", flags + Flags{"--epochs", "8", "--freeze", "embeddings"});
  const auto result = metrics("out");
  const auto& decision = result["decisions"].back();
  CHECK(decision["layers"] == 3);
  CHECK(decision["loss"] > decision["limit"]);
  CHECK_THAT(output, ContainsSubstring("all 3 layers train"));
  CHECK_THAT(result["thaws"].dump(),
             ContainsSubstring("thawed encoder.layer.0") && !ContainsSubstring("embeddings"));
  CHECK_THAT(read_bytes(folder / "out/report.html"), ContainsSubstring("<h2>Decisions") &&
                                                         ContainsSubstring("limit for thawing") &&
                                                         ContainsSubstring("3 of 3"));

  train("plain", {"--max-steps", "2"});
  CHECK_FALSE(metrics("plain").contains("decisions"));
}

TEST_CASE_METHOD(Automatic, "auto resumes to the same bits, with an adapter or on two ranks") {
  SECTION("with an adapter") {
    flags = flags + Flags{"--lora", "2"};
    check_resumes(0);
    CHECK(metrics("whole")["decisions"][0]["layers"] == 3);
  }
  SECTION("on two ranks") {
    if (std::string_view(THAW_MPIEXEC).empty()) SKIP("this build has no MPI");
    check_resumes(2);
  }
}
