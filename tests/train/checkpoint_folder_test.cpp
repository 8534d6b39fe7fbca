// Which checkpoints stay in a folder, and what happens when they or the disk go wrong.
#include <csignal>

#include <thaw/core/error.h>
#include <thaw/train/checkpoint.h>

#include "support/full_disk.h"
#include "support/testing.h"

namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;
using thaw::testing::ContainsSubstring;

/// A folder of checkpoints, in each of which the bias is the step.
struct RunFolder {
  explicit RunFolder(int64_t keep = 3) : checkpoints(dir / "run", model, {.keep = keep}) {}

  fs::path save(int64_t step) {
    model->bias.detach().fill_(step);
    return checkpoints.save({.step = step});
  }

  int64_t resume() {
    const int64_t step = checkpoints.resume().value().step;
    CHECK(model->bias[0].item<int64_t>() == step);
    return step;
  }

  Names names() const {
    Names names;
    for (const auto& entry : fs::directory_iterator(dir / "run")) {
      names.push_back(entry.path().filename());
    }
    std::ranges::sort(names);
    return names;
  }

  thaw::testing::TempDir dir;
  thaw::testing::LogCapture log;
  torch::nn::Linear model{16, 16};
  thaw::Checkpointer checkpoints;
};

}  // namespace

TEST_CASE("with nothing to resume, nothing is resumed or created") {
  const RunFolder folder;
  CHECK_FALSE(folder.checkpoints.resume());
  CHECK_FALSE(fs::exists(folder.dir / "run"));
  CHECK_FAILS(folder.checkpoints.load(folder.dir / "run/step-00000001"), "is not a whole");
  folder.dir.write("run", "a file");
  CHECK_FAILS(folder.checkpoints.resume(), "Not a directory");
}

TEST_CASE("one checkpoint is not taken for an empty folder of them") {
  RunFolder folder;
  const thaw::Checkpointer too_deep(folder.save(1), folder.model);
  CHECK_FAILS(too_deep.resume(), "is one checkpoint. Give the folder above it");
  CHECK_FAILS(too_deep.save({.step = 2}), "is one checkpoint");
  CHECK(folder.resume() == 1);
}

TEST_CASE("the last checkpoints are kept, and the user's files are left alone") {
  RunFolder folder(2);
  folder.dir.write("run/step-00000009-best/note", "");
  folder.dir.write("run/step-7", "");
  for (const int64_t step : {9, 10, 99'999'999, 100'000'000}) folder.save(step);
  CHECK(folder.names() == Names{"step-00000009-best", "step-100000000", "step-7", "step-99999999"});
  CHECK(thaw::list_checkpoints(folder.dir / "run") ==
        std::vector{folder.dir / "run/step-99999999", folder.dir / "run/step-100000000"});
  CHECK(folder.resume() == 100'000'000);
}

TEST_CASE("a step that is saved again replaces its checkpoint") {
  RunFolder folder(2);
  folder.save(1);
  folder.save(2);
  folder.checkpoints.save({.step = 2, .texts = {{"try", "second"}}});
  CHECK(folder.names() == Names{"step-00000001", "step-00000002.1"});
  CHECK(folder.checkpoints.resume().value().texts.at("try") == "second");
}

TEST_CASE("a new run cannot save beneath the checkpoints of an old one") {
  RunFolder folder(1);
  folder.save(50);
  CHECK_FAILS(folder.save(10), "step 10 would be hidden by the later checkpoint");
  CHECK_FAILS(folder.save(-1), "the step is -1");
  CHECK(folder.resume() == 50);
}

TEST_CASE("damage to any file is reported, and the checkpoint before is used") {
  const std::string file = GENERATE("checkpoint.json", "model.safetensors", "optimizer.safetensors",
                                    "random.safetensors", "tensors.safetensors", "checksums.txt");
  const std::string damage = GENERATE("a flipped bit", "cut short", "missing");
  CAPTURE(file, damage);
  RunFolder folder;
  folder.save(1);
  const auto latest = folder.save(2);
  auto bytes = thaw::testing::read_bytes(latest / file);
  if (damage == "a flipped bit") bytes[bytes.size() / 2] ^= 1;
  if (damage == "cut short") bytes.pop_back();
  folder.dir.write(latest / file, bytes);
  if (damage == "missing") fs::remove(latest / file);

  CHECK_FAILS(folder.checkpoints.load(latest), "is not a whole checkpoint");
  CHECK(folder.resume() == 1);
  CHECK_THAT(folder.log.lines.at(0), ContainsSubstring("step-00000002"));
  if (file != "checksums.txt") CHECK_THAT(folder.log.lines.at(0), ContainsSubstring(file));
}

TEST_CASE("a damaged checkpoint is set aside, and does not push out a whole one") {
  RunFolder folder(2);
  folder.save(1);
  fs::remove(folder.save(5) / "model.safetensors");
  folder.save(folder.resume() + 1);
  CHECK(folder.names() == Names{"step-00000001", "step-00000002", "step-00000005.damaged"});
}

TEST_CASE("only checkpoints that would load count towards those that are kept") {
  RunFolder folder(2);
  folder.save(1);
  folder.dir.write(folder.save(2) / "model.safetensors", "damaged");
  folder.save(3);
  CHECK(folder.names() == Names{"step-00000001", "step-00000002.damaged", "step-00000003"});
  const size_t too_long = 100'000'001;
  CHECK_FAILS(folder.checkpoints.save({.step = 4, .texts = {{"log", std::string(too_long, 'x')}}}),
              "the limit is 100,000,000");
  CHECK(folder.resume() == 3);
}

TEST_CASE("the user's files in a checkpoint, or under the name of one, stay") {
  RunFolder folder(1);
  const auto first = folder.dir.write("run/step-00000001/notes.txt", "mine");
  CHECK_FALSE(folder.checkpoints.resume());
  CHECK(folder.save(1).filename() == "step-00000001.1");
  const auto second = folder.dir.write(folder.save(2) / "plots/loss.png", "mine");
  folder.save(3);
  CHECK(thaw::list_checkpoints(folder.dir / "run").size() == 1);
  CHECK((fs::exists(first) && fs::exists(second)));
  CHECK(std::distance(fs::directory_iterator(folder.dir / "run/step-00000002"), {}) == 1);
}

TEST_CASE("pruning goes on past a checkpoint that cannot be removed") {
  RunFolder folder(1);
  const auto stuck = folder.save(1);
  // Permissions would not stop root, but nobody can read a link to itself.
  fs::remove(stuck / "model.safetensors");
  fs::create_symlink(stuck / "model.safetensors", stuck / "model.safetensors");
  for (const int64_t step : {2, 3, 4}) folder.save(step);
  CHECK(folder.names() == Names{"step-00000001", "step-00000004"});
  CHECK_THAT(folder.log.lines.at(0), ContainsSubstring("An old checkpoint stays"));
}

TEST_CASE("a folder or a file that cannot be reached is an error with the true cause") {
  RunFolder folder;
  SECTION("a link to a disk that is not mounted") {
    fs::create_directory_symlink(folder.dir / "unmounted", folder.dir / "run");
    CHECK_FAILS(folder.checkpoints.resume(), "which does not exist");
    CHECK_FAILS(folder.save(1), "which does not exist");
    CHECK_FAILS(thaw::list_checkpoints(folder.dir / "run/below"), "which does not exist");
  }
  SECTION("a file that cannot be opened") {
    folder.save(1);
    const auto file = folder.save(2) / "model.safetensors";
    fs::remove(file);
    fs::create_symlink(file, file);
    CHECK_FAILS(folder.checkpoints.resume(), "Too many levels of symbolic links");
  }
}

TEST_CASE("if every checkpoint is damaged, the run does not start afresh unasked") {
  RunFolder folder;
  for (const int64_t step : {1, 2}) fs::remove(folder.save(step) / "model.safetensors");
  CHECK_FAILS(folder.checkpoints.resume(), "is whole. In \"step-00000001\", model.safetensors");
}

TEST_CASE("a newer format is refused, not passed over") {
  RunFolder folder;
  folder.save(1);
  folder.dir.write("run/step-00000002/checkpoint.json", R"({"version": 4})");
  CHECK_FAILS(folder.checkpoints.resume(), "format version 4, and this thaw reads up to version 3");
}

TEST_CASE("a save that fails leaves the last checkpoint and nothing else") {
  RunFolder folder(1);
  folder.save(1);
  SECTION("the disk fills in the manifest, the weights or the random state") {
    const rlim_t bytes = GENERATE(0, 600, 4000);
    std::string message;
    try {
      const thaw::testing::FullDisk limit(bytes);
      folder.save(2);
    } catch (const thaw::Error& error) {
      message = error.what();
    }
    CHECK_THAT(message, ContainsSubstring("cannot write") && ContainsSubstring("File too large"));
  }
  SECTION("a value cannot be written") {
    CHECK_FAILS(folder.checkpoints.save({.step = 2, .texts = {{"a", "\xFF"}}}), "not UTF-8");
  }
  CHECK(folder.names() == Names{"step-00000001"});
  CHECK(folder.resume() == 1);
  folder.save(2);
  CHECK(folder.resume() == 2);
}

TEST_CASE("what a killed save left behind is ignored, then removed") {
  RunFolder folder;
  folder.save(1);
  folder.dir.write("run/.saving/.thaw-1-0.tmp", "half");
  folder.dir.write("run/.removing/model.safetensors", "old");
  folder.dir.write("run/step-00000000/.removing", "");
  folder.dir.write("run/step-00000000/model.safetensors", "old");
  CHECK(folder.resume() == 1);
  const auto latest = folder.save(2);
  CHECK(folder.names() == Names{"step-00000001", "step-00000002"});
  CHECK(std::distance(fs::directory_iterator(latest), {}) == 6);
}
