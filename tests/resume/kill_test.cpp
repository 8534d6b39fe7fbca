// Kills a training run again and again, and compares its end with that of an unbroken run.
//
// Each life of the run is a forked process. This suite is a program of its own because forking is
// safe only while libtorch has started no thread: the parent never computes.
#include <chrono>
#include <csignal>
#include <random>

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thaw/core/log.h>

#include "resume/small_run.h"

namespace {

namespace fs = std::filesystem;
using thaw::testing::SmallRun;

struct Moment {
  enum Kind { during_step, during_save, during_write };

  int64_t step;
  Kind kind;
  double fraction;  // Of a step's time, of a save's time, or of the size of the weights.
};

/// Written by each life of the run, and read after its death.
struct Trace {
  bool saving;
  int64_t last_saved_step;
  int64_t trainable_at_save;
  int64_t trainable;
  int64_t cache_hits;
  double step_seconds;
  double save_seconds;
};

/// The process sends itself SIGKILL, so that the moment does not hang on its parent's scheduling.
void arm(const Moment& moment, const Trace& trace) {
  for (const int cue : {SIGALRM, SIGXFSZ}) std::signal(cue, [](int) { std::raise(SIGKILL); });
  if (moment.kind == Moment::during_write) {
    // Squared, so that the small files are hit too.
    const auto bytes = static_cast<rlim_t>(moment.fraction * moment.fraction * 24'000);
    const rlimit limit{bytes, bytes};
    setrlimit(RLIMIT_FSIZE, &limit);
  } else {
    const double span =
        moment.kind == Moment::during_step ? trace.step_seconds : trace.save_seconds;
    const auto delay = 1 + static_cast<int64_t>(moment.fraction * span * 1e6);
    const itimerval timer{.it_value = {delay / 1'000'000, delay % 1'000'000}};
    setitimer(ITIMER_REAL, &timer, nullptr);
  }
}

double seconds_taken(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void live(const fs::path& folder, bool cached, std::optional<Moment> death, Trace& trace) {
  thaw::set_log_level(thaw::LogLevel::off);
  torch::set_num_threads(1);
  torch::manual_seed(0);
  trace.saving = false;
  SmallRun run(folder, cached);
  // A save that had returned is never lost, though only one checkpoint is kept.
  if (run.step() < trace.last_saved_step) throw std::runtime_error("a checkpoint was lost");

  const bool doomed = death.has_value();
  const auto arm_if_due = [&](bool saving) {
    if (death && run.step() >= death->step && saving == (death->kind != Moment::during_step)) {
      arm(*std::exchange(death, std::nullopt), trace);
    }
  };
  while (run.step() < SmallRun::steps) {
    arm_if_due(false);
    trace.step_seconds = seconds_taken([&] { run.train_one_step(); });
    trace.trainable = run.trainable_blocks();
    trace.cache_hits = run.cache_hits();
    if (run.step() % SmallRun::save_every != 0) continue;
    trace.saving = true;
    arm_if_due(true);
    trace.save_seconds = seconds_taken([&] { run.save(); });
    trace.saving = false;
    trace.last_saved_step = run.step();
    trace.trainable_at_save = trace.trainable;
  }
  if (doomed) std::raise(SIGKILL);
}

/// The status of one life, as waitpid gives it.
int run_life(const fs::path& folder, bool cached, std::optional<Moment> death, Trace& trace) {
  const pid_t child = fork();
  if (child == 0) {
    try {
      live(folder, cached, death, trace);
    } catch (const std::exception& error) {
      std::cerr << error.what() << '\n';
      _exit(1);
    }
    _exit(0);
  }
  REQUIRE(child > 0);
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  return status;
}

std::vector<Moment> seeded_moments(int count, uint32_t seed) {
  std::mt19937 random(seed);
  std::vector<Moment> moments;
  moments.reserve(count);
  for (int i = 0; i < count; ++i) {
    moments.push_back(
        {static_cast<int64_t>(random() % (SmallRun::steps - 2 * SmallRun::save_every)),
         static_cast<Moment::Kind>(i % 3), static_cast<double>(random()) / 0x1p32});
  }
  std::ranges::stable_sort(moments, {}, &Moment::step);
  return moments;
}

std::shared_ptr<Trace> shared_trace() {
  void* memory =
      mmap(nullptr, sizeof(Trace), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  REQUIRE(memory != MAP_FAILED);
  return {new (memory) Trace(), [](Trace* trace) { munmap(trace, sizeof(Trace)); }};
}

}  // namespace

TEST_CASE("a run that is killed 50 times ends with the bits of an unbroken one") {
  const bool cached = GENERATE(false, true);
  CAPTURE(cached);
  const thaw::testing::TempDir dir;
  const auto trace = shared_trace();
  REQUIRE(run_life(dir / "unbroken", cached, std::nullopt, *trace) == 0);
  CHECK(trace->trainable == 5);
  CHECK((trace->cache_hits > 0) == cached);
  *trace = {.step_seconds = trace->step_seconds, .save_seconds = trace->save_seconds};

  int in_steps = 0;
  int timed_in_saves = 0;
  int with_half_a_checkpoint = 0;
  int across_thaws = 0;
  for (const auto& moment : seeded_moments(50, cached ? 1 : 2)) {
    const int status = run_life(dir / "killed", cached, moment, *trace);
    REQUIRE((WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL));
    in_steps += !trace->saving;
    timed_in_saves += trace->saving && moment.kind == Moment::during_save;
    with_half_a_checkpoint += trace->saving && fs::exists(dir / "killed/.saving");
    across_thaws += trace->trainable > trace->trainable_at_save;
  }
  CAPTURE(in_steps, timed_in_saves, with_half_a_checkpoint, across_thaws);
  CHECK(in_steps >= 5);
  CHECK(timed_in_saves >= 5);
  CHECK(with_half_a_checkpoint >= 16);
  CHECK(across_thaws >= 3);

  REQUIRE(run_life(dir / "killed", cached, std::nullopt, *trace) == 0);
  const auto unbroken = thaw::list_checkpoints(dir / "unbroken").back();
  const auto killed = thaw::list_checkpoints(dir / "killed").back();
  CHECK(killed.filename() == "step-00000120");
  for (const auto& file : fs::directory_iterator(unbroken)) {
    CAPTURE(file.path().filename());
    const bool same = thaw::testing::read_bytes(killed / file.path().filename()) ==
                      thaw::testing::read_bytes(file.path());
    CHECK(same);
  }
}
