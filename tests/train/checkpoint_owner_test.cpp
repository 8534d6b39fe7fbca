// Whose checkpoints a folder holds, and who may write there.
#include <atomic>
#include <thread>

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <thaw/train/checkpoint.h>

#include "support/testing.h"

namespace {

namespace fs = std::filesystem;
using Steps = std::vector<std::string>;

struct UsedFolder {
  Steps steps(const std::string& name = "run") const {
    Steps steps;
    for (const auto& path : thaw::list_checkpoints(dir / name)) {
      steps.push_back(path.filename().string().substr(12));
    }
    return steps;
  }

  thaw::testing::TempDir dir;
  thaw::testing::LogCapture log;
  fs::path run = dir / "run";
  torch::nn::Linear model{2, 2};
};

/// To flock, a second descriptor is as another process.
struct OtherProcess {
  explicit OtherProcess(const fs::path& folder) : descriptor(open(folder.c_str(), O_RDONLY)) {}
  ~OtherProcess() { close(descriptor); }
  bool take() const { return flock(descriptor, LOCK_EX | LOCK_NB) == 0; }

  int descriptor;
};

}  // namespace

TEST_CASE_METHOD(UsedFolder, "a second run cannot save into a used folder") {
  const thaw::CheckpointOptions options{.keep = 1, .settings = {{"seed", "1"}}};
  thaw::Checkpointer(run, model, options).save({.step = 1});
  const torch::nn::Linear wider(2, 3), twin(2, 2);
  CHECK_FAILS(thaw::Checkpointer(run, wider, options).save({.step = 2}),
              "of another model: \"weight\" is [2, 2] there and [3, 2] here");
  CHECK_FAILS(thaw::Checkpointer(run, model, {.keep = 1}).save({.step = 2}),
              "with other settings: seed was \"1\"");
  CHECK_FAILS(thaw::Checkpointer(run, twin, options).save({.step = 2}),
              "Continue it with resume()");
  CHECK(steps() == Steps{"1"});

  SECTION("the same run may, through any Checkpointer") {
    thaw::Checkpointer(run, model, options).save({.step = 2});
  }
  SECTION("so may one that has resumed it") {
    REQUIRE(thaw::Checkpointer(run, twin, options).resume());
    thaw::Checkpointer(run, twin, options).save({.step = 2});
  }
  SECTION("and any, once they are removed") {
    dir.write("run/step-00000001/notes.txt", "mine");
    thaw::remove_checkpoints(run);
    thaw::Checkpointer(run, wider).save({.step = 2});
    CHECK(fs::exists(run / "step-00000001/notes.txt"));
  }
  CHECK(steps() == Steps{"2"});
}

TEST_CASE_METHOD(UsedFolder, "starting from another folder's checkpoint makes a new run") {
  const auto base = thaw::Checkpointer(dir / "base", model).save({});
  thaw::Checkpointer(run, model).save({.step = 1});
  const torch::nn::Linear twin(2, 2);
  const thaw::Checkpointer second(run, twin);
  second.load(base);
  CHECK_FAILS(second.save({.step = 2}), "an earlier run");
}

TEST_CASE_METHOD(UsedFolder, "a resumed run adds to its second folder, and prunes only its own") {
  thaw::Checkpointer(run, model).save({.step = 1});
  thaw::Checkpointer(dir / "side", model).save({.step = 1});
  const torch::nn::Linear resumed(2, 2);
  const thaw::Checkpointer side(dir / "side", resumed, {.keep = 1});
  REQUIRE(thaw::Checkpointer(run, resumed).resume());
  // Its first checkpoint is the twin of the one that the run came from, and so the run's own.
  thaw::Checkpointer(dir / "side", model).save({.step = 2});
  for (const int64_t step : {3, 4}) side.save({.step = step});
  CHECK(steps("side") == Steps{"2", "4"});
}

TEST_CASE_METHOD(UsedFolder, "one process at a time saves into a folder") {
  fs::create_directories(run);
  std::optional<thaw::Checkpointer> checkpoints(std::in_place, run, model);
  {
    const OtherProcess other(run);
    REQUIRE(other.take());
    CHECK_FAILS(checkpoints->save({}), "another run is writing here");
    CHECK_FAILS(thaw::remove_checkpoints(run), "another run is writing here");
    CHECK_FALSE(checkpoints->resume());
  }
  checkpoints->save({});
  CHECK_FALSE(OtherProcess(run).take());
  checkpoints.reset();
  CHECK(OtherProcess(run).take());
}

TEST_CASE_METHOD(UsedFolder, "a reader always finds a checkpoint while a writer prunes") {
  const thaw::Checkpointer writer(run, model, {.keep = 1});
  writer.save({});
  std::atomic<bool> done = false;
  const std::jthread saving([&] {
    for (int64_t step = 1; step < 150; ++step) writer.save({.step = step});
    done = true;
  });
  const torch::nn::Linear twin(2, 2);
  const thaw::Checkpointer reader(run, twin);
  for (int64_t latest = 0; !done;) {
    const int64_t step = reader.resume().value().step;
    REQUIRE(step >= latest);
    latest = step;
  }
  for (const auto& line : log.lines) REQUIRE(line.starts_with("Resumed"));
}

TEST_CASE_METHOD(UsedFolder, "the best checkpoints stay beside the latest, across a resume") {
  const bool maximize = GENERATE(false, true);
  const thaw::CheckpointOptions options{.keep = 1, .best = {{"score", maximize, 2}}};
  const auto save = [&](const thaw::Checkpointer& checkpoints, int64_t step, double loss) {
    checkpoints.save({.step = step, .numbers = {{"score", maximize ? -loss : loss}}});
  };
  const thaw::Checkpointer first(run, model, options);
  CHECK_FALSE(first.best());
  for (int64_t step = 0; const double loss : {3.0, 1.0, 2.0, std::nan("")})
    save(first, ++step, loss);
  CHECK(steps() == Steps{"2", "3", "4"});

  const torch::nn::Linear twin(2, 2);
  const thaw::Checkpointer second(run, twin, options);
  CHECK(second.resume().value().step == 4);
  save(second, 5, 1.0);
  second.save({.step = 6});
  CHECK(steps() == Steps{"2", "5", "6"});
  CHECK(second.load(second.best().value()).step == 2);
  fs::remove(run / "step-00000002/model.safetensors");
  CHECK(second.best() == run / "step-00000005");

  save(second, 7, 9.0);
  CHECK_FAILS(thaw::Checkpointer(run, twin, {.best = {{"scor"}}}).best(), "Did you mean \"score\"");
  CHECK_FAILS(thaw::Checkpointer(run, twin).best(), "no metric");
}
