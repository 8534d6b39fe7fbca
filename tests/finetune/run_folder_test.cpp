#include "run_folder.h"

#include "finetune/task.h"

using namespace finetune::testing;
using finetune::RunFolder;

TEST_CASE_METHOD(Task, "an earlier run is kept unless it is resumed or overwritten") {
  const finetune::Settings first{{"--seed", "1"}}, second{{"--seed", "2"}};
  CHECK_NOTHROW(RunFolder(arguments, second));  // It ended before it had anything to lose.
  const auto metrics = RunFolder(arguments, first).metrics();
  folder.write(metrics, "{}");
  const auto notes = folder.write("out/notes.txt", "mine");
  CHECK_FAILS(RunFolder(arguments, first), "holds an earlier run");

  arguments.resume = true;
  CHECK_FAILS(RunFolder(arguments, second), "--seed: 1, now 2");
  CHECK_NOTHROW(RunFolder(arguments, first));
  CHECK(read_bytes(metrics) == "{}");

  arguments.resume = false;
  arguments.overwrite = true;
  CHECK_NOTHROW(RunFolder(arguments, second));
  CHECK_FALSE(std::filesystem::exists(metrics));
  CHECK(read_bytes(notes) == "mine");
}

TEST_CASE_METHOD(Task, "what the trainer did not write is never overwritten") {
  arguments.overwrite = true;
  const auto file = folder.write(GENERATE("out/model/weights.bin", "out/run.json"), "mine");
  CHECK_FAILS(RunFolder(arguments, {{"a", "b"}}), "no record of writing this");
  CHECK(read_bytes(file) == "mine");
}

TEST_CASE_METHOD(Task, "a run does not overwrite the model that it starts from") {
  arguments.model = RunFolder(arguments, {{"a", "b"}}).model() / "";
  const auto file = folder.write(arguments.model / "config.json", "{}");
  arguments.overwrite = true;
  CHECK_FAILS(RunFolder(arguments, {{"a", "b"}}), "would overwrite this");
  CHECK(std::filesystem::exists(file));
}

TEST_CASE_METHOD(Task, "a folder takes one run at a time, and a file takes none") {
  const RunFolder running(arguments, {{"a", "b"}});
  CHECK_FAILS(RunFolder(arguments, {{"a", "b"}}), "another run is writing here");
  arguments.out = arguments.train;
  CHECK_FAILS(RunFolder(arguments, {{"a", "b"}}), "cannot make this folder");
}
