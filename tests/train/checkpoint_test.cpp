// What a checkpoint holds, and which checkpoints are refused.
#include <thaw/formats/read.h>
#include <thaw/freeze/freezer.h>
#include <thaw/random/state.h>
#include <thaw/random/tracker.h>
#include <thaw/train/adamw.h>
#include <thaw/train/checkpoint.h>
#include <thaw/weights/load.h>

#include "support/testing.h"

namespace {

namespace optim = torch::optim;
using thaw::testing::TempDir;
using OptimizerMaker = std::function<std::unique_ptr<optim::Optimizer>(std::vector<torch::Tensor>)>;

template <class Optimizer, class Options>
OptimizerMaker maker_of(Options options) {
  return [=](const auto& parameters) { return std::make_unique<Optimizer>(parameters, options); };
}

struct TiedNet : torch::nn::Module {
  explicit TiedNet(int64_t width) {
    conv = register_module("conv", torch::nn::Conv2d(2, width, 2));
    conv->weight.set_data(conv->weight.contiguous(at::MemoryFormat::ChannelsLast));
    norm = register_module("norm", torch::nn::BatchNorm1d(width));
    head = register_module("head", torch::nn::Linear(width, width));
    register_parameter("tied", head->weight);
  }

  torch::Tensor forward(const torch::Tensor& x) {
    return head(torch::dropout(norm(conv(x).flatten(1)), 0.2, is_training()));
  }

  torch::nn::Conv2d conv{nullptr};
  torch::nn::BatchNorm1d norm{nullptr};
  torch::nn::Linear head{nullptr};
};

/// Uses everything that a checkpoint holds. "conv" thaws at step 5 and "norm" at step 8.
struct CheckpointedRun {
  explicit CheckpointedRun(const OptimizerMaker& make = maker_of<optim::Adam>(optim::AdamOptions()),
                           bool reversed = false, int64_t width = 3)
      : model(width),
        freezer(model, thaw::FreezeSchedule::on_plateau({"conv", "norm"}, {.patience = 3})) {
    std::vector parameters{model.conv->weight, model.conv->bias,   model.norm->weight,
                           model.norm->bias,   model.head->weight, model.head->bias};
    if (reversed) std::ranges::reverse(parameters);
    optimizer = make(parameters);
    rng.add("data", 5);
  }

  void train(int64_t from, int64_t to) {
    for (int64_t step = from; step < to; ++step) {
      freezer.apply(step);
      optimizer->zero_grad();
      (model.forward(rng.randn({4, 2, 2, 2}, "data")) - 1).square().mean().backward();
      optimizer->step();
      freezer.report(step == 0 ? 2.0 : 1.0);
    }
  }

  thaw::CheckpointOptions options() {
    return {.optimizer = optimizer.get(), .freezer = &freezer, .rng = &rng};
  }
  thaw::Checkpointer checkpoints(const TempDir& dir) { return {dir.path(), model, options()}; }

  torch::Tensor flat_state() const {
    std::vector<torch::Tensor> parts;
    for (const auto& [_, tensor] : thaw::state_dict(model)) parts.push_back(tensor.flatten());
    return torch::cat(parts);
  }

  thaw::testing::LogCapture quiet;
  TiedNet model;
  thaw::Freezer freezer;
  std::unique_ptr<optim::Optimizer> optimizer;
  thaw::RngTracker rng;
};

/// One rank, among others that report the same as it does.
struct EchoedRanks : thaw::Ranks {
  EchoedRanks(int own, int count) : own(own), count(count) {}
  int rank() const override { return own; }
  int size() const override { return count; }
  std::vector<std::string> all_gather(std::string_view bytes) const override {
    return std::vector(count, std::string(bytes));
  }

  int own;
  int count;
};

}  // namespace

TEST_CASE("a run resumes bit for bit with each optimizer, whatever the order of its parameters") {
  const std::vector<OptimizerMaker> makers = {
      maker_of<optim::SGD>(optim::SGDOptions(0.1)),
      maker_of<optim::SGD>(optim::SGDOptions(0.1).momentum(0.9).nesterov(true)),
      maker_of<optim::Adagrad>(
          optim::AdagradOptions(0.1).lr_decay(0.1).initial_accumulator_value(1)),
      maker_of<optim::RMSprop>(optim::RMSpropOptions(0.01)),
      maker_of<optim::RMSprop>(optim::RMSpropOptions(0.01).momentum(0.5).centered(true)),
      maker_of<optim::Adam>(optim::AdamOptions(0.1).amsgrad(true)),
      maker_of<optim::AdamW>(optim::AdamWOptions(0.1)),
      maker_of<thaw::AdamW>(thaw::AdamWOptions{.lr = 0.1}),
      maker_of<thaw::AdamW>(thaw::AdamWOptions{.lr = 0.1, .amsgrad = true})};
  for (size_t i = 0; i < makers.size(); ++i) {
    CAPTURE(i);
    const TempDir dir;
    CheckpointedRun unbroken(makers[i]);
    unbroken.train(0, 6);
    REQUIRE(unbroken.model.conv->weight.requires_grad());
    REQUIRE_FALSE(unbroken.model.norm->weight.requires_grad());
    unbroken.checkpoints(dir).save({.step = 6});
    unbroken.train(6, 12);
    REQUIRE(unbroken.model.norm->weight.requires_grad());

    CheckpointedRun resumed(makers[i], /*reversed=*/true);
    resumed.train(resumed.checkpoints(dir).resume().value().step, 12);
    CHECK_SAME(resumed.flat_state(), unbroken.flat_state());
  }
}

TEST_CASE("a run goes back to a checkpoint of its own, and forgets the state that came later") {
  const TempDir dir;
  CheckpointedRun run;
  run.train(0, 2);
  const auto path = run.checkpoints(dir).save({.step = 2});
  CHECK(thaw::read_state_dict(path / "optimizer.safetensors").size() == 6);
  run.train(2, 10);
  const auto first = run.flat_state();
  run.train(run.checkpoints(dir).load(path).step, 10);
  CHECK_SAME(run.flat_state(), first);
}

TEST_CASE("the user's values come back exactly") {
  const TempDir dir;
  const torch::nn::Linear model(1, 1);
  const thaw::Checkpointer checkpoints(dir.path(), model);
  thaw::Progress saved{
      .step = 3'000'000'000,
      .data = {.epoch = 2, .offset = 17},
      .numbers = {{"third", 1.0 / 3}, {"tiny", 5e-324}, {"best", INFINITY}, {"worst", -INFINITY}},
      .texts = {{"note", "a \"b\",\n// ü,]"}},
      .tensors = {{"losses", torch::rand({2, 3}).t()}}};
  checkpoints.save(saved);
  const auto loaded = checkpoints.resume().value();
  CHECK(loaded.step == saved.step);
  CHECK(loaded.data == saved.data);
  CHECK(loaded.numbers == saved.numbers);
  CHECK(loaded.texts == saved.texts);
  CHECK_SAME(loaded.tensors.at("losses"), saved.tensors.at("losses"));

  saved.numbers["loss"] = NAN;
  CHECK(std::isnan(checkpoints.load(checkpoints.save(saved)).numbers.at("loss")));
}

TEST_CASE("saving and resuming inside a fork keep the streams apart") {
  const TempDir dir;
  CheckpointedRun run;
  const auto outside = thaw::RngState::capture();
  {
    auto scope = run.rng.fork("data");
    const auto path = run.checkpoints(dir).save({});
    const auto next = torch::rand({3});
    run.checkpoints(dir).load(path);
    CHECK_SAME(torch::rand({3}), next);
  }
  CHECK(thaw::RngState::capture() == outside);
  torch::rand({3});
  REQUIRE(run.checkpoints(dir).resume());
  CHECK(thaw::RngState::capture() == outside);
}

TEST_CASE("streams are laid out by rank, and another number of ranks is reported") {
  const TempDir dir;
  CheckpointedRun run;
  const auto checkpoints = [&](const thaw::Ranks& ranks) {
    return thaw::Checkpointer(dir.path(), run.model, {.rng = &run.rng, .ranks = &ranks});
  };
  const auto path = checkpoints(EchoedRanks(0, 2)).save({});
  const auto random = thaw::read_state_dict(path / "random.safetensors");
  for (const auto* name : {"0/default/cpu", "1/default/cpu", "1/streams/data/seed"}) {
    CHECK(random.contains(name));
  }
  const auto first = run.rng.rand({2}, "data");
  checkpoints(EchoedRanks(2, 3)).load(path);
  CHECK_FALSE(run.rng.rand({2}, "data").equal(first));
  const thaw::testing::LogCapture log;
  checkpoints(EchoedRanks(0, 3)).load(path);
  CHECK_SAME(run.rng.rand({2}, "data"), first);
  CHECK_THAT(log.lines.at(0), thaw::testing::ContainsSubstring("ranks was 2 and is now 3"));
}

TEST_CASE("a checkpoint of another run is refused with the reason, and nothing changes") {
  const TempDir dir;
  CheckpointedRun saved;
  saved.train(0, 6);
  auto options = saved.options();
  options.settings = {{"batch size", "32"}};
  thaw::Checkpointer(dir.path(), saved.model, options).save({.step = 6});

  const auto check_refused = [&](CheckpointedRun&& run, const std::string& reason,
                                 const std::map<std::string, std::string>& settings) {
    const auto weights = run.flat_state();
    const auto phase = run.freezer.state();
    const auto random = thaw::RngState::capture();
    auto own = run.options();
    own.settings = settings;
    CHECK_FAILS(thaw::Checkpointer(dir.path(), run.model, own).resume(), reason);
    CHECK_SAME(run.flat_state(), weights);
    CHECK(run.freezer.state() == phase);
    CHECK(run.optimizer->state().empty());
    CHECK(thaw::RngState::capture() == random);
  };
  check_refused(CheckpointedRun(),
                R"(batch size was "32" and is now "64"; data was not set and is now "a")",
                {{"batch size", "64"}, {"data", "a"}});
  check_refused(CheckpointedRun(maker_of<optim::SGD>(optim::SGDOptions(1))),
                "saved with Adam, and this run has SGD", options.settings);
  check_refused(CheckpointedRun(maker_of<optim::Adam>(optim::AdamOptions().amsgrad(true))),
                "needs \"max_exp_avg_sq\"", options.settings);
  check_refused(CheckpointedRun(maker_of<optim::Adam>(optim::AdamOptions()), false, 4),
                "another model", options.settings);
  CheckpointedRun longer;
  longer.model.register_buffer("extra", torch::zeros({1}));
  check_refused(std::move(longer), "\"extra\"", options.settings);
  CheckpointedRun wider;
  wider.model.to(torch::kDouble);
  check_refused(std::move(wider), "is Float there and Double here", options.settings);
}

TEST_CASE("a part that the checkpoint lacks is an error, and one that the run lacks is not") {
  const TempDir dir;
  CheckpointedRun run;
  const auto with = [&](const thaw::CheckpointOptions& options) {
    return thaw::Checkpointer(dir.path(), run.model, options);
  };
  const auto bare = with({}).save({.step = 1});
  CHECK_FAILS(with({.optimizer = run.optimizer.get()}).load(bare), "saved without an optimizer");
  CHECK_FAILS(with({.freezer = &run.freezer}).load(bare), "without a Freezer");
  CHECK_FAILS(with({.rng = &run.rng}).load(bare), "without an RngTracker");
  CHECK(with({}).load(with(run.options()).save({.step = 2})).step == 2);
}

TEST_CASE("what cannot be saved is refused before any training") {
  const torch::nn::Linear model(2, 2);
  optim::LBFGS lbfgs(model->parameters());
  CHECK_FAILS(thaw::Checkpointer("run", model, {.optimizer = &lbfgs}), "LBFGS cannot be saved");
  optim::SGD foreign({torch::zeros({7})}, 0.1);
  CHECK_FAILS(thaw::Checkpointer("run", model, {.optimizer = &foreign}),
              "shape [7] that is not a parameter of the model");
  struct Lion : optim::Optimizer {
    Lion() : Optimizer(std::vector<torch::Tensor>(), std::make_unique<optim::SGDOptions>(1)) {}
    torch::Tensor step(LossClosure) override { return {}; }
  } lion;
  CHECK_FAILS(thaw::Checkpointer("run", model, {.optimizer = &lion}), "Lion cannot be saved");
  CHECK_FAILS(thaw::Checkpointer("run", model, {.keep = 0}), "keep is 0");
  CHECK_FAILS(thaw::Checkpointer("", model), "path is empty");
}

// The fixture was saved after one step at these settings, from weights of 1 with a gradient of 2.
TEST_CASE("the version-1 checkpoint loads") {
  const torch::nn::Sequential model(torch::nn::Linear(3, 2), torch::nn::Linear(2, 1));
  thaw::Freezer freezer(model, thaw::FreezeSchedule::on_plateau({"0"}));
  optim::AdamW optimizer(model->parameters(), optim::AdamWOptions(0.25).weight_decay(0));
  thaw::RngTracker rng;
  const thaw::Checkpointer checkpoints(
      thaw::testing::fixture("checkpoint-v1"), model,
      {.optimizer = &optimizer, .freezer = &freezer, .rng = &rng, .settings = {{"seed", "7"}}});
  const thaw::testing::LogCapture quiet;
  const auto progress = checkpoints.resume().value();
  CHECK(progress.step == 1);
  CHECK(progress.data == thaw::DataPosition{.epoch = 0, .offset = 32});
  CHECK(progress.numbers == std::map<std::string, double>{{"loss", 0.1}, {"best", INFINITY}});
  CHECK(progress.texts.at("note") == "thé");
  CHECK_SAME(progress.tensors.at("history"), torch::arange(3));

  const auto weights = model->named_parameters();
  CHECK_SAME(weights["0.weight"], torch::ones({2, 3}));
  CHECK_CLOSE(weights["1.weight"], torch::full({1, 2}, 0.75), 1e-6);
  REQUIRE(optimizer.state().size() == 2);
  const auto& state = dynamic_cast<optim::AdamWParamState&>(
      *optimizer.state().at(weights["1.weight"].unsafeGetTensorImpl()));
  CHECK(state.step() == 1);
  CHECK_CLOSE(state.exp_avg(), torch::full({1, 2}, 0.2), 1e-7);
  CHECK_CLOSE(state.exp_avg_sq(), torch::full({1, 2}, 0.004), 1e-7);
  freezer.apply(1);
  CHECK(weights["0.weight"].requires_grad());

  const auto drawn = torch::rand({2});
  torch::manual_seed(7);
  CHECK_SAME(drawn, torch::rand({2}));
  torch::manual_seed(1234);
  CHECK_SAME(rng.rand({2}, "noise"), torch::rand({3}).slice(0, 1));
}

TEST_CASE("a run on the GPU resumes with its state on the GPU", "[cuda]") {
  const auto device = thaw::testing::cuda_device();
  const TempDir dir;
  const auto run = [&] {
    torch::nn::Linear model(4, 4);
    model->to(device);
    thaw::AdamW optimizer(model->parameters());
    const thaw::Checkpointer checkpoints(dir.path(), model, {.optimizer = &optimizer});
    for (auto step = checkpoints.resume().value_or(thaw::Progress()).step; step < 5;) {
      optimizer.zero_grad();
      model(torch::randn({3, 4}, device)).square().sum().backward();
      optimizer.step();
      if (++step % 3 == 0) checkpoints.save({.step = step});
    }
    return model->weight;
  };
  const auto unbroken = run();
  CHECK_SAME(run(), unbroken);
}
