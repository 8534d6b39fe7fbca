#include <barrier>
#include <thread>

#include <thaw/adapt/lora.h>
#include <thaw/freeze/cache.h>
#include <thaw/train/adamw.h>
#include <thaw/train/checkpoint.h>

#include "autofreeze/tower.h"

using namespace autofreeze_tests;
using thaw::AutoFreezer;
using thaw::testing::TempDir;

namespace {

/// The label is the sign of one input. The stem shows input 0 to the layers, and hides input 3.
struct Training {
  explicit Training(int64_t input, bool adapts = false)
      : labels((x.select(1, input) > 0).to(torch::kLong)) {
    tower.stem->weight.detach().select(1, 3).zero_();
    if (adapts)
      lora = thaw::add_lora(tower, "stem, body.*.fc", {.rank = 4, .modules_to_save = "head"});
    freezer.emplace(
        tower, layers,
        thaw::AutoFreezeOptions{.rates = schedule, .baseline_loss = thaw::label_entropy(labels)});
    optimizer.emplace(thaw::parameter_groups(tower), thaw::AdamWOptions{.lr = 0.03});
    rates.emplace(*optimizer, schedule, *freezer);
  }

  void train(int64_t begin, int64_t end) {
    for (int64_t step = begin; step < end; ++step) {
      freezer->apply(step);
      rates->apply(step);
      const auto rows = torch::arange(16) + 16 * (step % 8);
      const auto logits = cache.run(rows, [&] { return tower.forward(x.index({rows})); });
      const auto loss = torch::nn::functional::cross_entropy(logits, labels.index({rows}));
      optimizer->zero_grad();
      loss.backward();
      optimizer->step();
      freezer->observe(loss);
    }
  }

  double accuracy() {
    tower.eval();
    return (tower.forward(x).argmax(1) == labels).to(torch::kDouble).mean().item<double>();
  }

  thaw::Checkpointer checkpoints(const TempDir& folder) {
    return {folder.path(), tower, {.optimizer = &*optimizer, .freezer = &*freezer}};
  }

  static torch::Tensor examples() {
    torch::manual_seed(0);
    const auto x = torch::randn({128, 4});
    return x + x.sign();
  }

  const thaw::LrSchedule schedule{.warmup_steps = 4, .total_steps = 120, .thaw_warmup_steps = 4};
  const torch::Tensor x = examples(), labels;
  Tower tower;
  thaw::FrozenCache cache{tower, layers};
  std::optional<thaw::Lora> lora;
  std::optional<AutoFreezer> freezer;
  std::optional<thaw::AdamW> optimizer;
  std::optional<thaw::LrScheduler> rates;
};

/// One of two threads that stand for processes.
class ThreadRank : public thaw::Ranks {
 public:
  struct Meeting {
    std::barrier<> barrier{2};
    std::vector<std::string> messages{2};
  };

  ThreadRank(Meeting& meeting, int rank) : meeting_(meeting), rank_(rank) {}
  int rank() const override { return rank_; }
  int size() const override { return 2; }
  std::vector<std::string> all_gather(std::string_view bytes) const override {
    meeting_.messages[rank_] = bytes;
    meeting_.barrier.arrive_and_wait();
    auto all = meeting_.messages;
    meeting_.barrier.arrive_and_wait();
    return all;
  }

 private:
  Meeting& meeting_;
  int rank_;
};

/// What `work` returns on each rank, or its error.
std::array<std::string, 2> on_two_ranks(
    const std::function<std::string(const thaw::Ranks&)>& work) {
  ThreadRank::Meeting meeting;
  std::array<std::string, 2> results;
  const auto run = [&](int rank) {
    try {
      results[rank] = work(ThreadRank(meeting, rank));
    } catch (const std::exception& error) {
      results[rank] = error.what();
    }
  };
  std::thread other(run, 1);
  run(0);
  other.join();
  return results;
}

}  // namespace

TEST_CASE("good features stay frozen and cached") {
  Training run(0);
  const auto stem = run.tower.stem->weight.clone();
  run.train(0, 120);
  CHECK(run.freezer->decisions().back().layers_after == 2);
  CHECK_SAME(run.tower.stem->weight, stem);
  CHECK(run.cache.stats().misses == 128);
  CHECK(run.accuracy() == 1);
}

TEST_CASE("features that hide the label are thawed, and the task is learnt") {
  Training run(3);
  run.train(0, 120);
  CHECK(run.freezer->decisions().back().layers_after == 6);
  CHECK(run.accuracy() == 1);
}

TEST_CASE("under LoRA a thaw trains the layer's adapter, and never its base") {
  Training run(3, true);
  const auto base = run.tower.stem->weight.clone();
  const auto update = thaw::get_parameter(run.tower, "stem.lora_B");
  run.train(0, 8);
  CHECK(picture(run.tower) == "....??");
  CHECK(update.abs().max().item<double>() == 0);
  run.train(8, 60);
  CHECK(picture(run.tower) == "??????");
  run.train(60, 120);
  CHECK_SAME(run.tower.stem->weight, base);
  CHECK(run.accuracy() == 1);
}

TEST_CASE("a run resumes to the same bits inside a look, at a thaw and in its rest") {
  const int64_t input = GENERATE(0, 3);
  Training whole(input);
  whole.train(0, 120);
  const int64_t look = whole.freezer->decisions().back().step;
  for (const int64_t stop : {look - 3, look, look + 1, int64_t{110}}) {
    const TempDir folder;
    {
      Training first(input);
      first.train(0, stop);
      first.checkpoints(folder).save({.step = stop});
    }
    Training second(input);
    second.train(second.checkpoints(folder).resume().value_or(thaw::Progress()).step, 120);
    CHECK(second.freezer->state() == whole.freezer->state());
    for (const auto& [name, expected] : thaw::named_parameters(whole.tower)) {
      CHECK_SAME(thaw::get_parameter(second.tower, name), expected);
    }
  }
}

TEST_CASE("a state from another plan, or a damaged one, is refused and changes nothing") {
  const Tower tower;
  AutoFreezer freezer(tower, layers, steady());
  const std::string fresh = freezer.state();
  pretend(freezer, 0, 201, 2);
  const std::string state = freezer.state();

  auto other = steady();
  other.tolerance = 0.5;
  CHECK_FAILS(freezer.load_state(AutoFreezer(tower, layers, other).state()), "tolerance 0.5");
  thaw::Freezer plain(tower, {});
  CHECK_FAILS(freezer.load_state(plain.state()), "not the state of an AutoFreezer");
  CHECK_FAILS(plain.load_state(state), "Freezer::load_state");
  for (const auto& [pointer, value] :
       std::map<std::string, nlohmann::json>{{"/looks_done", 9},
                                             {"/loss_sum", "x"},
                                             {"/decisions/0/layers_after", 7},
                                             {"/decisions/0/step", -1}}) {
    auto damaged = nlohmann::json::parse(state);
    damaged[nlohmann::json::json_pointer(pointer)] = value;
    CHECK_FAILS(freezer.load_state(damaged.dump()), "the state is damaged");
  }
  auto newer = nlohmann::json::parse(state);
  newer["automatic"] = 2;
  CHECK_FAILS(freezer.load_state(newer.dump()), "format version 2");
  CHECK(freezer.state() == state);

  freezer.load_state(fresh);
  pretend(freezer, 0, 201, 0.5);
  CHECK(picture(tower) == "....##");
}

TEST_CASE("ranks with different losses take the same decisions") {
  const std::array<Tower, 2> towers;
  const auto states = on_two_ranks([&](const thaw::Ranks& ranks) {
    auto options = steady();
    options.ranks = &ranks;
    AutoFreezer freezer(towers[ranks.rank()], layers, options);
    const bool is_first = ranks.rank() == 0;
    for (int64_t step = 0; step < 250; ++step) {
      freezer.apply(step);
      // Alone, the first would thaw everything.
      freezer.observe(torch::tensor(is_first ? 2.0 : 0.25), is_first ? 1 : 3);
      freezer.observe(is_first ? torch::tensor(0.6875) : torch::Tensor(), is_first ? 1 : 0);
      freezer.observe({}, 0);
    }
    freezer.report(is_first ? 1 : 3);
    return freezer.state();
  });
  CHECK(states[0] == states[1]);
  const auto decisions = nlohmann::json::parse(states[0])["decisions"];
  CHECK(decisions[0]["loss"] == 0.6875);
  CHECK(decisions[0]["layers_after"] == 2);
  CHECK(decisions[1]["loss"] == 2);
  CHECK(decisions[1]["layers_after"] == 6);

  const auto errors = on_two_ranks([&](const thaw::Ranks& ranks) {
    auto options = steady();
    options.ranks = &ranks;
    options.baseline_loss += 1e-12 * ranks.rank();
    return AutoFreezer(towers[ranks.rank()], layers, options).state();
  });
  for (const auto& error : errors) CHECK(error.find("but rank 1 has") != std::string::npos);
}

TEST_CASE("a schedule's table and log count an adapter, and not its base") {
  const thaw::testing::LogCapture log;
  const Tower tower(1);
  const auto lora = thaw::add_lora(tower, "body.0.fc", {.rank = 2});
  thaw::Freezer freezer(tower, thaw::FreezeSchedule::top_down(layers, {.every = 1}));
  CHECK(freezer.table() ==
        "group             parameters  trains\n"
        "body.0                    32  from step 1\n"
        "stem                       0  from step 2\n"
        "(frozen already)         130  never\n");
  for (int64_t step = 0; step < 3; ++step) freezer.apply(step);
  CHECK(log.lines.back() == R"(step 1: thawed "body.0" (32 parameters))");
}
