// The further parts of a run: optimizers, rates, schedulers, engines and the user's own classes.
#include <random>

#include <thaw/formats/read.h>
#include <thaw/probe/probe.h>
#include <thaw/random/tracker.h>
#include <thaw/train/checkpoint.h>
#include <thaw/train/lr_schedule.h>

#include "support/testing.h"

namespace {

using thaw::testing::LogCapture;
using thaw::testing::TempDir;

struct SgdRun {
  SgdRun() { model->weight.detach().fill_(1); }

  void train_step() {
    sgd.zero_grad();
    model(torch::ones({1, 2})).square().sum().backward();
    sgd.step();
  }
  double rate() const { return sgd.param_groups()[0].options().get_lr(); }
  thaw::Checkpointer checkpoints(const TempDir& dir,
                                 std::map<std::string, thaw::StateRef> state = {}) {
    return {dir.path(), model, {.optimizer = &sgd, .state = std::move(state)}};
  }

  LogCapture quiet;
  torch::nn::Linear model{torch::nn::LinearOptions(2, 1).bias(false)};
  torch::optim::SGD sgd{model->parameters(), 1e-2};
};

struct Counter : thaw::Stateful {
  thaw::StateDict state_dict() const override {
    thaw::StateDict saved{{"count", torch::tensor(count)}};
    saved.metadata()["format"] = name;
    return saved;
  }
  Commit prepare_load(const thaw::StateDict& saved) override {
    if (saved.metadata().at("format") != name) throw std::runtime_error("another counter");
    return [this, value = saved.at("count").item<int64_t>()] { count = value; };
  }

  std::string name = "mine";
  int64_t count = 0;
};

}  // namespace

TEST_CASE("a GAN's two optimizers, a loose tensor and a second model resume from one checkpoint") {
  const LogCapture quiet;
  const auto train = [](const TempDir& dir, int64_t steps) {
    torch::manual_seed(0);
    torch::nn::Sequential gan(torch::nn::Linear(2, 2), torch::nn::Linear(2, 1));
    torch::nn::Linear target(2, 2);
    auto scale = torch::ones({}, torch::requires_grad());
    torch::optim::Adam generator(gan[0]->parameters());
    auto others = gan[1]->parameters();
    others.insert(others.end(), {scale, target->weight});
    torch::optim::RMSprop critic(others);
    std::mt19937 engine(1);
    std::normal_distribution<float> noise;  // It keeps a spare number after an odd count.
    const thaw::Checkpointer checkpoints(
        dir.path(), gan,
        {.optimizers = {{"generator", &generator}, {"critic", &critic}},
         .state = {
             {"scale", &scale}, {"target", &target}, {"engine", &engine}, {"noise", &noise}}});
    for (auto step = checkpoints.resume().value_or(thaw::Progress()).step; step < steps;) {
      gan->zero_grad();
      critic.zero_grad();
      (scale * gan->forward(target(torch::randn({3, 2}) + noise(engine))))
          .square()
          .sum()
          .backward();
      generator.step();
      critic.step();
      checkpoints.save({.step = ++step});
    }
    return torch::cat({gan[0]->parameters()[0].flatten(), target->weight.flatten(), scale.view(1)});
  };
  const TempDir whole, broken;
  train(broken, 3);
  CHECK_SAME(train(broken, 6), train(whole, 6));
}

TEST_CASE("a rate that a plateau has cut resumes as cut, with the scheduler's state") {
  using Plateau = torch::optim::ReduceLROnPlateauScheduler;
  const TempDir dir;
  SgdRun unbroken;
  Plateau first(unbroken.sgd, Plateau::min, 0.1F, /*patience=*/2, 1e-4, Plateau::rel,
                /*cooldown=*/1);
  for (int epoch = 0; epoch < 10; ++epoch) first.step(1);
  REQUIRE(unbroken.rate() == Catch::Approx(1e-4));
  unbroken.checkpoints(dir, {{"plateau", &first}}).save({.step = 10});

  SgdRun bare;
  REQUIRE(bare.checkpoints(dir).resume());
  CHECK(bare.rate() == unbroken.rate());

  SgdRun resumed;
  Plateau second(resumed.sgd, Plateau::min, 0.1F, 2, 1e-4, Plateau::rel, 1);
  REQUIRE(resumed.checkpoints(dir, {{"plateau", &second}}).resume());
  for (int epoch = 0; epoch < 8; ++epoch) {
    first.step(1);
    second.step(1);
    CHECK(resumed.rate() == unbroken.rate());
  }
}

TEST_CASE("StepLR decays once, whether it is saved or stepped again after the resume") {
  const bool is_saved = GENERATE(false, true);
  const int64_t stop = GENERATE(1, 2, 3, 4, 5, 6, 7, 8);
  CAPTURE(is_saved, stop);
  const auto train = [&](const TempDir& dir, int64_t steps) {
    SgdRun run;
    auto& options = static_cast<torch::optim::SGDOptions&>(run.sgd.param_groups()[0].options());
    torch::optim::StepLR scheduler(run.sgd, 3, 0.7);
    const auto checkpoints =
        is_saved ? run.checkpoints(dir, {{"lr", &scheduler}}) : run.checkpoints(dir);
    auto step = checkpoints.resume().value_or(thaw::Progress()).step;
    for (int64_t again = 0; again < step && !is_saved; ++again) scheduler.step();
    for (; step < steps; ++step) {
      run.train_step();
      scheduler.step();
    }
    checkpoints.save({.step = steps});
    return std::pair(options.lr(), run.model->weight[0][0].item<float>());
  };
  const TempDir whole, broken;
  train(broken, stop);
  const auto expected = train(whole, 12);
  CHECK(expected.first == Catch::Approx(1e-2 * 0.7 * 0.7 * 0.7));
  CHECK(train(broken, 12) == expected);
}

TEST_CASE("a decay that follows training is not taken for a replay") {
  const TempDir dir;
  SgdRun saved;
  saved.sgd.param_groups()[0].options().set_lr(1e-3);
  saved.checkpoints(dir).save({});
  SgdRun run;
  torch::optim::StepLR scheduler(run.sgd, 1, 0.1);
  REQUIRE(run.checkpoints(dir).resume());
  for (int step = 0; step < 2; ++step) {
    run.train_step();
    scheduler.step();
  }
  CHECK(run.rate() == Catch::Approx(1e-4));
}

TEST_CASE("a restored rate leaves the program's own choices alone") {
  const TempDir dir;
  const thaw::LrSchedule schedule{.total_steps = 10};
  SgdRun saved;
  SECTION("an LrScheduler that is made after the resume has the full rate") {
    thaw::LrScheduler(saved.sgd, schedule).apply(5);
    saved.checkpoints(dir).save({});
    SgdRun run;
    REQUIRE(run.checkpoints(dir).resume());
    thaw::LrScheduler(run.sgd, schedule).apply(6);
    CHECK(run.rate() == Catch::Approx(4e-3));
  }
  SECTION("a rate that nothing had moved is the one that the program has now") {
    saved.checkpoints(dir).save({});
    torch::optim::SGD slower(saved.model->parameters(), 1e-5);
    REQUIRE(thaw::Checkpointer(dir.path(), saved.model, {.optimizer = &slower}).resume());
    CHECK(slower.param_groups()[0].options().get_lr() == 1e-5);
  }
}

TEST_CASE("a class of the user's is saved, and if it refuses nothing changes") {
  const TempDir dir;
  SgdRun run;
  Counter counter;
  std::mt19937 engine;
  counter.count = 7;
  const auto checkpoints = run.checkpoints(dir, {{"a", &engine}, {"z", &counter}});
  checkpoints.save({});
  run.train_step();
  counter.count = 8;
  engine.discard(1);
  const auto weights = run.model->weight.clone();
  const auto later = engine;

  counter.name = "other";
  CHECK_FAILS(checkpoints.resume(), "another counter");
  CHECK_SAME(run.model->weight, weights);
  CHECK((engine == later));
  counter.name = "mine";
  REQUIRE(checkpoints.resume());
  CHECK(counter.count == 7);
  CHECK((engine == std::mt19937()));

  std::mt19937_64 wider;
  CHECK_FAILS(run.checkpoints(dir, {{"a", &wider}}).resume(), "not the state of such a random");
  CHECK_FAILS(run.checkpoints(dir, {{"b", &engine}}).resume(), "without the state \"b\"");
  CHECK_FAILS(run.checkpoints(dir, {{"../a", &engine}}), "without a slash");
  CHECK_FAILS(thaw::StateRef(static_cast<Counter*>(nullptr)), "null");
}

TEST_CASE("global streams go on, and a stream that was added since the save stays") {
  const TempDir dir;
  const LogCapture quiet;
  const torch::nn::Linear model(1, 1);
  thaw::RngTracker rng;
  auto& global = thaw::global_rng();
  global.add("augment", 3);
  global.rand({5}, "augment");
  const thaw::Checkpointer checkpoints(dir.path(), model, {.rng = &rng});
  checkpoints.save({});
  const auto next = global.rand({2}, "augment");

  global.remove("augment");
  rng.add("late", 4);
  REQUIRE(checkpoints.resume());
  global.add("augment", 3);  // As a program does that adds it where it is first needed.
  CHECK_SAME(global.rand({2}, "augment"), next);
  CHECK_FAILS(global.add("augment", 3), "already a stream");
  CHECK(rng.contains("late"));
  global.remove("augment");
}

TEST_CASE("a sparse buffer resumes, with however many entries it has by then") {
  const bool compressed = GENERATE(false, true);
  const auto sparse = [&](const torch::Tensor& dense) {
    return compressed ? dense.to_sparse_csr() : dense.to_sparse();
  };
  const TempDir dir;
  const LogCapture quiet;
  const auto dense = torch::randn({3, 3}).triu();
  torch::nn::Module saved, resumed;
  saved.register_buffer("graph", sparse(dense));
  const auto graph = resumed.register_buffer("graph", sparse(torch::eye(3)));
  const auto path =
      thaw::Checkpointer(dir.path(), saved).save({.tensors = {{"own", sparse(dense)}}});
  const auto progress = thaw::Checkpointer(dir.path(), resumed).resume().value();
  CHECK_SAME(graph.to_dense(), dense);
  CHECK_SAME(progress.tensors.at("own").to_dense(), dense);
  CHECK(thaw::read_state_dict(path / "model.safetensors").at("graph").layout() == graph.layout());
}

TEST_CASE("a TorchScript model resumes bit for bit") {
  const bool is_probed_first = GENERATE(false, true);
  const LogCapture quiet;
  const auto train = [&](const TempDir& dir, int64_t steps) {
    torch::manual_seed(0);
    torch::jit::Module net("Net");
    net.register_parameter("w", torch::randn({16, 16}, torch::requires_grad()), false);
    net.register_parameter("b", torch::randn({16}, torch::requires_grad()), false);
    net.define(R"(
def forward(self, x):
    h = torch.layer_norm(torch.linear(x, self.w, self.b), [16], self.b, self.b)
    return torch.softmax(torch.gelu(h) * torch.sigmoid(h) / 3 + torch.tanh(h), 1)
)");
    std::optional<thaw::Probe> probe;
    if (is_probed_first) probe.emplace(thaw::probe(net, {""}));
    torch::optim::Adam optimizer(std::vector{net.attr("w").toTensor(), net.attr("b").toTensor()},
                                 0.1);
    const thaw::Checkpointer checkpoints(dir.path(), net, {.optimizer = &optimizer});
    probe.reset();
    for (auto step = checkpoints.resume().value_or(thaw::Progress()).step; step < steps; ++step) {
      optimizer.zero_grad();
      net.forward({torch::randn({8, 16})}).toTensor().square().sum().backward();
      optimizer.step();
    }
    checkpoints.save({.step = steps});
    return net.attr("w").toTensor();
  };
  const TempDir whole, broken;
  train(broken, 5);
  CHECK_SAME(train(broken, 10), train(whole, 10));
}
