// Ranks that die, end early or fall out of step, and the run that resumes afterwards.
#include <csignal>
#include <random>

#include <thaw/core/error.h>
#include <thaw/freeze/freezer.h>
#include <thaw/random/state.h>
#include <thaw/random/tracker.h>
#include <thaw/train/adamw.h>
#include <thaw/train/checkpoint.h>

#include "parallel/launch.h"

using thaw::testing::ContainsSubstring;
using thaw::testing::launch;

TEST_CASE("a run whose rank dies resumes with the bits of an unbroken one") {
  const thaw::testing::TempDir dir;
  const auto run = [&](int ranks, const std::string& folder, const std::string& last_step) {
    return launch(ranks, "[long-run]",
                  {"RUN_FOLDER=" + (dir / folder).string(), "LAST_STEP=" + last_step});
  };
  const auto unbroken = run(2, "unbroken", "none");
  INFO(unbroken.output);
  REQUIRE(unbroken.succeeded);
  REQUIRE_FALSE(run(2, "killed", "6").succeeded);
  REQUIRE(thaw::list_checkpoints(dir / "killed").back().filename() == "step-00000004");
  std::filesystem::copy(dir / "killed", dir / "widened", std::filesystem::copy_options::recursive);

  REQUIRE(run(2, "killed", "none").succeeded);
  // The checksums cover every other file.
  CHECK(thaw::testing::read_bytes(dir / "killed/step-00000012/checksums.txt") ==
        thaw::testing::read_bytes(dir / "unbroken/step-00000012/checksums.txt"));

  const auto widened = run(3, "widened", "none");
  CHECK(widened.succeeded);
  CHECK_THAT(widened.output,
             ContainsSubstring("ranks was 2 and is now 3, so the run is no longer"));
}

TEST_CASE("a run with dropout, a stream and a thaw, in which rank 1 may die", "[.long-run]") {
  const thaw::parallel::World world;
  torch::manual_seed(0);
  const auto inputs = torch::randn({20, 4});
  torch::nn::Sequential model(torch::nn::Linear(4, 16), torch::nn::BatchNorm1d(16),
                              torch::nn::Dropout(0.3), torch::nn::Linear(16, 1));
  thaw::Freezer freezer(model, thaw::FreezeSchedule::unfreeze_at({{"0", 5}}));
  const thaw::parallel::DataParallel parallel(world, model, {.freezer = &freezer});
  thaw::AdamW optimizer(model->parameters());
  thaw::RngTracker rng;
  rng.add("noise", thaw::derive_seed(0, "noise", world.rank()));
  thaw::ShuffleSampler sampler(20);
  const thaw::Checkpointer checkpoints(
      std::getenv("RUN_FOLDER"), model,
      {.optimizer = &optimizer, .freezer = &freezer, .rng = &rng, .ranks = &world});

  for (auto step = checkpoints.resume().value_or(thaw::Progress()).step; step < 12;) {
    if (world.rank() == 1 && std::to_string(step) == std::getenv("LAST_STEP")) std::raise(SIGKILL);
    freezer.apply(step);
    optimizer.zero_grad();
    const auto rows = world.share(sampler.batch(step, 7));
    const auto x =
        inputs.index_select(0, torch::tensor(std::vector<int64_t>(rows.begin(), rows.end())));
    model->forward(x + rng.randn(x.sizes(), "noise")).square().mean().backward();
    parallel.average_gradients(static_cast<double>(rows.size()));
    optimizer.step();
    if (++step % 4 == 0) CHECK(std::filesystem::exists(checkpoints.save({.step = step})));
  }
}

TEST_CASE("a checkpoint that fails on one rank fails on all", "[.all-ranks]") {
  const auto& world = thaw::testing::shared_world();
  const thaw::testing::TempDir dir;
  const auto file = world.all_gather(dir.write("file", "").string()).front();
  const torch::nn::Linear model(1, 1);
  const thaw::Checkpointer checkpoints(file, model, {.ranks = &world});
  CHECK_FAILS(checkpoints.save({}), "Not a directory");
  CHECK_FAILS(checkpoints.resume(), "Not a directory");
}

TEST_CASE("a Checkpointer that was not given the ranks is refused", "[.all-ranks]") {
  const auto& world = thaw::testing::shared_world();
  const thaw::testing::TempDir dir;
  const torch::nn::Linear model(1, 1);
  const thaw::Checkpointer unaware(dir.path(), model);
  CHECK_FAILS(unaware.resume(), "{.ranks = &world}");
  CHECK_FAILS(unaware.save({}), "{.ranks = &world}");
  const thaw::OneProcess alone;
  CHECK_NOTHROW(thaw::Checkpointer(dir.path(), model, {.ranks = &alone}).save({}));
  CHECK(world.size() > 1);
}

TEST_CASE("each rank has its own engine, and none loads unless all can", "[.all-ranks]") {
  const auto& world = thaw::testing::shared_world();
  const thaw::testing::TempDir dir;
  const thaw::testing::LogCapture quiet;
  const auto common = world.all_gather(dir.path().string()).front();
  const torch::nn::Linear model(1, 1);
  std::mt19937 engine(world.rank());
  auto extra = torch::zeros({1});
  const thaw::Checkpointer checkpoints(
      common, model, {.ranks = &world, .state = {{"engine", &engine}, {"extra", &extra}}});
  checkpoints.save({});
  const auto first = engine();
  const auto later = engine;
  extra = torch::zeros({world.rank() == 1 ? 2 : 1});
  CHECK_FAILS(checkpoints.resume(), "another tensor");
  CHECK((engine == later));
  extra = torch::zeros({1});
  REQUIRE(checkpoints.resume());
  CHECK(engine() == first);
}

TEST_CASE("a rank that ends early or makes another call is an error, not a hang") {
  const auto job = launch(3, GENERATE("[early-end]", "[early-exit]", "[other-call]"));
  INFO(job.output);
  CHECK(job.succeeded);
  CHECK_THAT(job.output, ContainsSubstring("All tests passed"));  // mpiexec did not just stop them.
}

TEST_CASE("rank 1 exits without destroying its World", "[.early-exit]") {
  const thaw::parallel::World world;
  if (world.rank() == 1) std::exit(0);
  CHECK_FAILS(world.mean(1), "while rank 1 has ended");
}

TEST_CASE("rank 1 ends early", "[.early-end]") {
  {
    const thaw::parallel::World world;
    if (world.rank() != 1) CHECK_FAILS(world.mean(1), "while rank 1 has ended");
  }
  CHECK_FAILS(thaw::parallel::World(), "MPI has ended");
}

TEST_CASE("rank 1 makes another call", "[.other-call]") {
  const int threads = torch::get_num_threads();
  const thaw::parallel::World world({.share_cores = false});
  CHECK(torch::get_num_threads() == threads);
  if (world.rank() == 1) {
    CHECK_FAILS(world.all_gather("a"), "while rank 0 is in Ranks::mean");
  } else {
    CHECK_FAILS(world.mean(1), "while rank 1 is in parallel::World::all_gather");
  }
  CHECK_FAILS(world.mean(1), "out of step");
}

TEST_CASE("a rank that gives up ends the calls of the others, and one prints its cause") {
  const auto job = launch(3, "[gives-up]");
  INFO(job.output);
  CHECK(job.succeeded);
}

TEST_CASE("the last rank gives up while the others average", "[.gives-up]") {
  const thaw::parallel::World world;
  CHECK(world.max(world.rank()) == 2);
  if (world.rank() < 2) CHECK_FAILS(world.mean(1), "rank 2: no data");
  const auto to_print = world.give_up(world.rank() == 2 ? "no data" : "a later error");
  CHECK(to_print.value_or("nothing") == (world.rank() == 0 ? "rank 2: no data" : "nothing"));
}

TEST_CASE("a rank that lacks rank 0's checkpoint, or has another, is sent it", "[.all-ranks]") {
  const auto& world = thaw::testing::shared_world();
  const thaw::testing::TempDir own;
  const thaw::testing::LogCapture quiet;
  torch::nn::Linear model(100, 100);
  model->weight.requires_grad_(false);  // So it has a file of its own.
  const thaw::OneProcess alone;
  const thaw::Checkpointer checkpoints(own.path(), model, {.ranks = &world});
  const auto fill = [&](double value) {
    for (const auto& parameter : model->parameters()) parameter.detach().fill_(value);
  };
  CHECK_FALSE(checkpoints.resume());
  fill(1);
  if (world.rank() == 1) thaw::Checkpointer(own.path(), model, {.ranks = &alone}).save({.step = 5});
  CHECK_FAILS(checkpoints.resume(), "on the machine of rank 1, and none on that of rank 0");

  fill(2);
  checkpoints.save({.step = 5, .texts = {{"note", "first"}}});
  fill(3);
  CHECK(checkpoints.resume()->texts.at("note") == "first");
  for (const auto& parameter : model->parameters())
    CHECK_SAME(parameter, torch::full_like(parameter, 2));
}

TEST_CASE("the ranks of a machine share its cores, though MKL would give each one thread") {
  const auto threads_of = [](int ranks, const std::vector<std::string>& variables) {
    std::vector<std::string> words{"-u", "OMP_NUM_THREADS", "-u", "MKL_NUM_THREADS"};
    words.insert(words.end(), variables.begin(), variables.end());
    words.insert(words.begin(), "env");
    if (ranks > 0) words.insert(words.end(), {THAW_MPIEXEC, "-n", std::to_string(ranks)});
    words.insert(words.end(), {THAW_TEST_PROGRAM, "[tells-threads]"});
    const auto job = thaw::testing::run_job(words);
    INFO(job.output);
    REQUIRE(job.succeeded);
    return std::stoi(job.output.substr(job.output.find("threads: ") + 9));
  };
  const int alone = threads_of(0, {});
  CHECK(threads_of(1, {}) == alone);
  CHECK(threads_of(2, {}) == std::max(alone / 2, 1));
  CHECK(threads_of(1, {"OMP_NUM_THREADS=1"}) == 1);
}

TEST_CASE("a rank tells its number of threads", "[.tells-threads]") {
  const thaw::parallel::World world;
  const int most = world.max(torch::get_num_threads());
  CHECK(most == torch::get_num_threads());
  if (world.rank() == 0) std::cout << "threads: " << most << '\n';
}

TEST_CASE("a World refuses a timeout that no link can meet") {
  CHECK_FAILS(thaw::parallel::World({.link_timeout_seconds = 0}), "must be at least 1");
}
