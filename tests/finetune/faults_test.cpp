// Whatever goes wrong with the disk, and whenever, no finished work is lost.
#include <sys/stat.h>

#include <thaw/train/checkpoint.h>

#include "finetune/program.h"

using namespace finetune::testing;
namespace fs = std::filesystem;

namespace {

using Files = std::map<std::string, std::string>;

Files files_in(const fs::path& folder) {
  Files files;
  for (const auto& entry : fs::directory_iterator(folder)) {
    files[entry.path().filename()] = read_bytes(entry.path());
  }
  return files;
}

/// "old" holds a finished run with other labels, and "new" the run that is to overwrite it.
struct Faults : Program {
  Faults() {
    arguments.train = arguments.test = folder.write("old.csv", "text,label\na,x\nb,y\n");
    train("old", {"--max-steps", "1"});
    arguments.train = arguments.test = folder.write("new.csv", task_csv(16, 1));
    train("new", flags);
  }

  /// Nothing once the run makes fewer calls than that.
  std::optional<Outcome> overwrite(const std::string& kind, int call) const {
    fs::remove_all(out);
    fs::copy(folder / "old", out, fs::copy_options::recursive);
    auto outcome =
        run("out", flags + Flags{"--overwrite"},
            {.shell = "export LD_PRELOAD=" FINETUNE_FAULTS " FAULT_FOLDER=" + out.string() +
                      " FAULT_KIND=" + kind + " FAULT_AT=" + std::to_string(call)});
    if (outcome.output.find("[fault]") == std::string::npos) return std::nullopt;
    return outcome;
  }

  /// Returns whether that took any training.
  bool complete() const {
    const bool has_begun = settings("out") == settings("new");
    const auto output = train("out", flags + Flags{has_begun ? "--resume" : "--overwrite"});
    CHECK(same_weights("out", "new"));
    CHECK(metrics("out")["validations"] == metrics("new")["validations"]);
    CHECK(std::distance(fs::directory_iterator(out), {}) == 6);
    CHECK(read_curves(out / "tensorboard") == read_curves(folder / "new/tensorboard"));
    return output.find("step 1/2") != std::string::npos;
  }

  nlohmann::json settings(const std::string& run) const {
    return nlohmann::json::parse(read_bytes(folder / run / "run.json"))["thaw-finetune"];
  }

  const Flags flags{"--max-steps", "2"};
  const fs::path out = folder / "out";
};

}  // namespace

TEST_CASE_METHOD(Faults, "each write of a run may fail, and no step is trained twice") {
  int call = 1;
  for (; const auto outcome = overwrite("full", call); ++call) {
    CAPTURE(call, outcome->output);
    const Files model = files_in(out / "model");
    const bool is_new = model == files_in(folder / "new/model");
    CHECK((is_new || model == files_in(folder / "old/model")));
    if (outcome->status == 0) {
      CHECK(is_new);
      CHECK(metrics("out")["steps"] == 2);
    } else {
      CHECK(outcome->status == 1);
      CHECK_THAT(outcome->output, ContainsSubstring("No space left on device"));
      if (outcome->output.find("step 2/2") != std::string::npos) CHECK_FALSE(complete());
    }
  }
  CHECK(call > 50);
}

TEST_CASE_METHOD(Faults, "a kill at any rename or removal leaves the old model or the new one") {
  // Beside a file of the user's, the model is replaced file by file.
  const bool has_notes = GENERATE(false, true);
  if (has_notes) {
    for (const char* run : {"old", "new"}) folder.write(folder / run / "model/README.md", "mine");
  }
  int call = has_notes ? 22 : 1;  // Up to the export, both are alike.
  for (; const auto outcome = overwrite("kill", call); ++call) {
    CAPTURE(has_notes, call, outcome->output);
    REQUIRE(outcome->status == 128 + SIGKILL);
    Files model = files_in(out / "model");
    std::erase_if(model, [](const auto& file) { return file.first.starts_with(".thaw-"); });
    CHECK((model == files_in(folder / "new/model") || model == files_in(folder / "old/model") ||
           (has_notes && !model.contains("config.json"))));
    const auto saved = thaw::list_checkpoints(out / "checkpoints");
    CHECK(complete() == (saved.empty() || saved.back().filename() != "step-00000002"));
    CHECK(files_in(out / "model") == files_in(folder / "new/model"));
  }
  CHECK(call > 25);
}

TEST_CASE_METHOD(Faults, "a disk that stays full after the last checkpoint costs no training") {
  // The first call after the checkpoint, however many files that has.
  Outcome outcome;
  for (int call = 50;
       outcome.output.empty() || outcome.output.find("no checkpoint") != std::string::npos;
       ++call) {
    outcome = overwrite("stays-full", call).value();
  }
  CHECK(outcome.status == 1);
  CHECK_THAT(outcome.output, ContainsSubstring("--resume finishes without training"));
  CHECK((files_in(out / "model") == files_in(folder / "old/model")));
  CHECK_FALSE(complete());
}

TEST_CASE_METHOD(Program, "what would keep the results from being written is refused at once") {
  const auto check_refused = [&](const std::string& cause, const RunOptions& options = {}) {
    const auto outcome = run("out", {"--overwrite"}, options);
    CHECK(outcome.status == 1);
    CHECK_THAT(outcome.output, ContainsSubstring(cause) && !ContainsSubstring("step 1/"));
  };
  check_refused("no room for the results", {.shell = "ulimit -f 64"});
  fs::create_symlink(folder / "unmounted/disk", folder / "out/model");
  check_refused("which does not exist");
  fs::remove(folder / "out/model");
  mkfifo((folder / "out/report.html").c_str(), 0600);
  check_refused("it is a FIFO");
}

TEST_CASE_METHOD(Program, "a hang-up saves the run, unless it is under nohup") {
  const Flags flags{"--epochs", "12", "--resume"};
  const auto stopped = run("out", flags, {"step 15: validation", SIGHUP});
  CHECK(stopped.status == 128 + SIGHUP);
  const auto output = train(
      "out", flags, {.signal_after = "resuming at step", .signal = SIGHUP, .shell = "trap '' HUP"});
  CHECK_THAT(output, ContainsSubstring("resuming at step") && ContainsSubstring("step 180/180"));
}

// The release wrote the fixture with these flags, and went on to this validation loss.
TEST_CASE("a run of the first release resumes") {
  const TempDir folder;
  const fs::path demo = FINETUNE_DEMO;
  fs::copy(fixture("run-v1"), folder / "out", fs::copy_options::recursive);
  const auto outcome =
      run_program({"--model", fixture("models/tiny-bert"), "--train", demo / "train.csv", "--test",
                   demo / "test.csv", "--out", folder / "out", "--max-steps", "7", "--freeze",
                   "embeddings, encoder", "--resume"});
  CHECK(outcome.status == 0);
  CHECK_THAT(outcome.output, ContainsSubstring("resuming at step 4"));
  const auto metrics = nlohmann::json::parse(read_bytes(folder / "out/metrics.json"));
  CHECK(metrics["validations"][1]["loss"].get<double>() == Catch::Approx(2.3167372).epsilon(1e-6));
  CHECK(steps_of(read_curves(folder / "out/tensorboard")["train/loss"]) ==
        std::vector<int64_t>{1, 2, 3, 4, 5, 6, 7});
}
