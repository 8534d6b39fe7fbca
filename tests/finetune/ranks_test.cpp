#include <sys/file.h>

#include <thaw/formats/read.h>
#include <thaw/freeze/schedule.h>

#include "finetune/program.h"

using namespace finetune::testing;

namespace {

struct Job : Program {
  Job() {
    if (std::string_view(THAW_MPIEXEC).empty()) SKIP("this build has no MPI");
  }
};

size_t occurrences(const std::string& text, const std::string& part) {
  size_t count = 0;
  for (auto at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

}  // namespace

TEST_CASE_METHOD(Job, "under mpiexec the batch is shared, and one rank prints and writes") {
  turn_dropout_off();
  // An epoch's last batch has one row, so some ranks have none. Layers thaw at steps 2 to 8.
  const Flags flags{"--batch-size", "7", "--max-steps", "36"};
  train("one", flags);
  const auto output = train("many", flags, {.ranks = GENERATE(2, 3)});
  for (const char* line : {"3 labels", "step 18: validation", "step 36/36", "test accuracy"}) {
    CHECK(occurrences(output, line) == 1);
  }

  const auto one = metrics("one"), many = metrics("many");
  CHECK(many["thaws"].size() == 4);
  CHECK(many["test_accuracy"] == one["test_accuracy"]);
  CHECK(many["validations"][0]["loss"].get<double>() ==
        Catch::Approx(one["validations"][0]["loss"].get<double>()).epsilon(1e-4));
  const auto weights = thaw::read_state_dict(folder / "many/model");
  for (const auto& [name, expected] : thaw::read_state_dict(folder / "one/model")) {
    // The true gradient of a key's bias is zero, and Adam magnifies the rounding that is left.
    if (name.ends_with("key.bias")) continue;
    INFO(name);
    CHECK((weights.at(name) - expected).abs().max().item<double>() < 1e-4);
  }
  check_export("many");
}

TEST_CASE_METHOD(Job, "a job that is interrupted, or loses a rank, resumes to the same bits") {
  const auto schedule = folder / "schedule.json";
  thaw::FreezeSchedule::on_plateau({"encoder.layer.2"}, {.min_delta = 10}).write(schedule);
  const Flags flags{"--epochs",   "24",
                    "--schedule", schedule,
                    "--freeze",   "embeddings, encoder.layer.0",
                    "--resume",   "--checkpoint-every",
                    "13"};
  train("whole", flags, {.ranks = 2});
  CHECK(metrics("whole")["thaws"][0]["step"] == 30);

  // Ctrl-C reaches mpiexec. A scheduler's SIGTERM may reach one rank long before the others.
  auto stopped = run("broken", flags, {"step 15: validation", SIGINT, false, 2});
  CHECK(occurrences(stopped.output, "interrupted: saved") == 1);
  stopped = run("broken", flags, {"step 135: validation", SIGTERM, false, 2, true});
  CHECK(stopped.status == 128 + SIGTERM);
  CHECK(occurrences(stopped.output, "interrupted: saved") == 1);
  CHECK(run("broken", flags, {"step 240: validation", SIGKILL, false, 2, true}).status != 0);
  REQUIRE_FALSE(std::filesystem::exists(folder / "broken/metrics.json"));
  std::filesystem::copy(folder / "broken", folder / "wider",
                        std::filesystem::copy_options::recursive);

  CHECK_THAT(train("broken", flags, {.ranks = 2}),
             ContainsSubstring("resuming at step") && !ContainsSubstring("bit-exact"));
  CHECK(same_weights("whole", "broken"));
  CHECK(read_curves(folder / "whole/tensorboard") == read_curves(folder / "broken/tensorboard"));
  CHECK(read_curves(folder / "broken/tensorboard")["train/loss"].size() == 360);
  CHECK(occurrences(train("broken", flags, {.ranks = 2}), "already finished") == 1);

  const auto wider = train("wider", flags, {.ranks = 3});
  CHECK(occurrences(wider, "ranks was 2 and is now 3, so the run is no longer bit-exact") == 1);
  CHECK(metrics("wider")["steps"] == 360);
}

TEST_CASE_METHOD(Job, "a mistake on any rank ends the job with one message") {
  const auto on_second = [](const std::string& flags) {
    return "[ $PMI_RANK = 0 ] || set -- \"$@\" " + flags;
  };
  folder.write("out/metrics.json", "{}");
  const std::tuple<Flags, std::string, int, std::string> mistakes[] = {
      {{"--help"}, "", 0, "Fine-tunes a pretrained model"},
      {{"--epochs", "0"}, "", 2, "is not a whole number"},
      {{"--freeze", "embedings"}, "", 1, "Did you mean"},
      {{}, "", 1, "has no record of writing this"},
      {{}, on_second("--schedule absent.json"), 1, "rank 1: cannot read \"absent.json"},
      {{}, on_second("--seed 5"), 1, "--seed: 0, and there 5"},
      {{}, on_second("--checkpoint-every 2"), 1, "--checkpoint-every: not given, and there 2"},
      {{}, on_second("--bogus"), 1 | 2, "rank 1: The following argument was not expected"},
  };
  for (const auto& [flags, shell, status, message] : mistakes) {
    const auto outcome = run("out", flags, {.ranks = 2, .shell = shell});
    INFO(outcome.output);
    CHECK(outcome.status == status);
    CHECK(occurrences(outcome.output, message) == 1);
    CHECK(occurrences(outcome.output, "thaw-finetune: ") == (status == 0 ? 0 : 1));
  }
}

TEST_CASE_METHOD(Program, "processes that cannot work together do not each train alone") {
  const auto outcome = run("out", {}, {.shell = "export OMPI_COMM_WORLD_SIZE=2"});
  CHECK(outcome.status == 1);
  CHECK_THAT(outcome.output, ContainsSubstring("2 processes were started, but"));
  CHECK_FALSE(std::filesystem::exists(folder / "out"));
}

TEST_CASE_METHOD(Job,
                 "a rank whose launcher tells it only that, as PMIx does, never trains alone") {
  const auto alone = run("out", {}, {.shell = "export PMIX_RANK=1"});
  CHECK(alone.status != 0);
  CHECK_FALSE(std::filesystem::exists(folder / "out"));
}

TEST_CASE_METHOD(Program, "a folder on NFS is refused to a run on another machine") {
  const RunOptions on_nfs{.shell = "export FAULT_NFS=1 LD_PRELOAD=" FINETUNE_FAULTS};
  const int theirs = creat(folder.write("out/.thaw-run", "").c_str(), 0600);
  REQUIRE(flock(theirs, LOCK_EX) == 0);
  CHECK_THAT(run("out", {}, on_nfs).output, ContainsSubstring("another run is writing here"));
  close(theirs);
  train("out", {"--max-steps", "2"}, on_nfs);
  train("out", {"--max-steps", "2", "--overwrite"}, on_nfs);
}
