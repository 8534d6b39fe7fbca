// Two hosts, each with a folder of its own, of which one may die or be cut off.
#include <csignal>

#include <dlfcn.h>

#include <thaw/thaw.h>

#include "parallel/launch.h"

namespace {

using thaw::testing::ContainsSubstring;
using thaw::testing::read_bytes;

constexpr double timeout_seconds = 3;

struct TwoHosts {
  /// `mishap` befalls the second host in the backward pass of step 6.
  thaw::testing::Job run(const std::string& name, const std::string& mishap = "none") const {
    auto job = thaw::testing::run_job({"env", "MISHAP=" + mishap, THAW_TWO_HOSTS, folder / name,
                                       THAW_MPIEXEC, THAW_TEST_PROGRAM, "[on-two-hosts]"});
    if (job.status == 77) SKIP("network namespaces may not be made here: " << job.output);
    for (const char* host : {"a", "b"}) job.output += read_bytes(folder / name / host / "log");
    return job;
  }

  std::string file(const std::string& path) const { return read_bytes(folder / path); }

  double seconds_between(const std::string& first, const std::string& second) const {
    return std::chrono::duration<double>(last_write_time(folder / second) -
                                         last_write_time(folder / first))
        .count();
  }

  thaw::testing::TempDir folder;
};

void befall(const std::string& mishap) {
  if (mishap == "slowness")
    std::this_thread::sleep_for(std::chrono::duration<double>(2 * timeout_seconds));
  if (mishap == "none" || mishap == "slowness") return;
  // A host that loses its power says goodbye to nobody.
  std::ofstream("mishap") << mishap;
  if (!thaw::testing::run_job({"ip", "link", "set", "cable", "down"}).succeeded) std::abort();
  if (mishap == "death") std::raise(SIGKILL);
  if (mishap == "cut while busy") std::this_thread::sleep_for(std::chrono::hours(1));
}

}  // namespace

TEST_CASE_METHOD(TwoHosts, "a run resumes exactly after one of its hosts has died", "[hosts]") {
  const auto unbroken = run("unbroken", "slowness");  // Which is no loss of the link.
  INFO(unbroken.output);
  REQUIRE(unbroken.succeeded);

  const auto broken = run("broken", "death");
  INFO(broken.output);
  REQUIRE_FALSE(broken.succeeded);
  CHECK_THAT(file("broken/a/log"), ContainsSubstring("a rank or its link is lost"));
  REQUIRE(thaw::list_checkpoints(folder / "broken/a/run").back().filename() == "step-00000004");

  const auto resumed = run("broken");
  INFO(resumed.output);
  REQUIRE(resumed.succeeded);
  CHECK_THAT(resumed.output, ContainsSubstring("Resumed from"));
  CHECK_FALSE(exists(folder / "broken/b/run"));
  // The checksums cover every other file.
  const std::string last = "/a/run/step-00000012/checksums.txt";
  CHECK_THAT(file("broken" + last), ContainsSubstring("model.safetensors"));
  CHECK(file("broken" + last) == file("unbroken" + last));
}

TEST_CASE_METHOD(TwoHosts, "a lost link ends every rank with an error, in time", "[hosts]") {
  const std::string mishap = GENERATE("cut", "cut while busy");
  const auto job = run("job", mishap);
  INFO(job.output);
  CHECK_FALSE(job.succeeded);
  for (const std::string host : {"job/a", "job/b"}) {
    CHECK_THAT(file(host + "/log"), ContainsSubstring("a rank or its link is lost"));
    REQUIRE_THAT(file(host + "/status"),
                 ContainsSubstring("\n") && !Catch::Matchers::Equals("0\n"));
    // The promise is 10 seconds more than the timeout. The rest is for a machine that is busy.
    CHECK(seconds_between("job/b/mishap", host + "/status") < timeout_seconds + 10 + 15);
  }
}

TEST_CASE("a run with dropout, a stream and a thaw, on two hosts", "[.on-two-hosts]") {
  const thaw::parallel::World world({.link_timeout_seconds = timeout_seconds});
  REQUIRE((world.size() == 2 && world.local_rank() == 0));
  torch::set_num_threads(1);
  torch::manual_seed(0);
  const auto inputs = torch::randn({20, 4});
  torch::nn::Sequential model(torch::nn::Linear(4, 2048), torch::nn::BatchNorm1d(2048),
                              torch::nn::Dropout(0.3), torch::nn::Linear(2048, 1));
  thaw::Freezer freezer(model, thaw::FreezeSchedule::unfreeze_at({{"0", 5}}));
  const thaw::parallel::DataParallel parallel(world, model, {.bucket_bytes = 1024});
  thaw::AdamW optimizer(model->parameters());
  thaw::RngTracker rng;
  rng.add("noise", thaw::derive_seed(0, "noise", world.rank()));
  thaw::ShuffleSampler sampler(20);
  const thaw::Checkpointer checkpoints(
      "run", model, {.optimizer = &optimizer, .freezer = &freezer, .rng = &rng, .ranks = &world});

  auto step = checkpoints.resume().value_or(thaw::Progress()).step;
  const auto hook =
      thaw::on_output_gradient(model, "1", [&](const thaw::Call&, const torch::Tensor&) {
        if (world.rank() == 1 && step == 6) befall(std::getenv("MISHAP"));
      });
  while (step < 12) {
    freezer.apply(step);
    optimizer.zero_grad();
    const auto rows = world.share(sampler.batch(step, 7));
    const auto x =
        inputs.index_select(0, torch::tensor(std::vector<int64_t>(rows.begin(), rows.end())));
    parallel.backward(model->forward(x + rng.randn(x.sizes(), "noise")).square().mean(),
                      static_cast<double>(rows.size()));
    optimizer.step();
    if (++step % 4 == 0) checkpoints.save({.step = step});
  }
  // A program may end MPI while its World lives.
  if (std::string_view(std::getenv("MISHAP")) == "slowness") {
    CHECK(reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "MPI_Finalize"))() == 0);
    std::this_thread::sleep_for(std::chrono::milliseconds(1500));
  }
}
