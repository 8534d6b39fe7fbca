#include <thaw/train/adamw.h>

#include "autofreeze/tower.h"

using namespace autofreeze_tests;
using Catch::Approx;
using thaw::AutoFreezer;
using thaw::testing::LogCapture;

namespace {

std::vector<int64_t> steps_of(const AutoFreezer& freezer) {
  std::vector<int64_t> steps;
  for (const auto& decision : freezer.decisions()) steps.push_back(decision.step);
  return steps;
}

double rate_of(const thaw::AdamW& optimizer, const Tower& tower, const std::string& name) {
  const auto parameter = thaw::get_parameter(tower, name);
  for (const auto& group : optimizer.param_groups()) {
    for (const auto& each : group.params()) {
      if (each.is_same(parameter)) return group.options().get_lr();
    }
  }
  return NAN;
}

}  // namespace

TEST_CASE("a loss that keeps within its limit thaws nothing") {
  const LogCapture log;
  const Tower tower;
  AutoFreezer freezer(tower, layers, steady());
  CHECK(picture(tower) == "######");
  CHECK_THAT(freezer.table(), Catch::Matchers::ContainsSubstring("if needed"));
  pretend(freezer, 0, 1000, 0.25);
  CHECK(picture(tower) == "....##");
  CHECK(tower.head->weight.requires_grad());
  CHECK_FALSE(tower.body->ptr(0)->is_training());
  REQUIRE(steps_of(freezer) == std::vector<int64_t>{200, 400, 700});
  for (const auto& decision : freezer.decisions()) {
    CHECK(decision.loss == 0.25);
    CHECK(decision.limit == Approx(180.0 / static_cast<double>(decision.step)));
  }
  CHECK(std::ranges::count(log.lines,
                           "step 200: training loss 0.25 is within the limit of 0.9: 4 of 6 layers "
                           "stay frozen") == 1);
}

TEST_CASE("a loss that does not fall thaws everything, until the last steps") {
  const LogCapture log;
  const Tower tower;
  auto options = steady();
  int64_t rest = 960;
  SECTION("by default") {}
  SECTION("with a longer rest") { options.rest_share = 0.25, rest = 750; }
  SECTION("with none") { options.rest_share = 0, rest = 1000; }
  AutoFreezer freezer(tower, layers, options);
  const double loss = GENERATE(1.95, 7.0, double{NAN}, double{INFINITY});
  pretend(freezer, 0, 200, loss);
  CHECK(picture(tower) == "....##");
  CHECK(freezer.apply(200));
  pretend(freezer, 200, rest, loss);
  CHECK(picture(tower) == "######");
  CHECK(tower.body->ptr(0)->is_training());
  pretend(freezer, rest, 1000, loss);
  CHECK(picture(tower) == (rest < 1000 ? "....##" : "######"));
  REQUIRE(steps_of(freezer) == std::vector<int64_t>{200});
  CHECK(freezer.decisions()[0].text().ends_with("is above the limit of 0.9: all 6 layers train"));
}

TEST_CASE("the further the loss is above its limit, the more layers thaw") {
  const Tower tower;
  AutoFreezer freezer(tower, layers, steady());
  // At step 400 the limit is 0.225 of the baseline. Each layer is a twentieth of its logarithm.
  const auto [pace, expected] = GENERATE(table<double, std::string>(
      {{1.01, "....##"}, {0.99, "...###"}, {0.92, "..####"}, {0.87, ".#####"}, {0.82, "######"}}));
  pretend(freezer, 0, 401, 2 * std::pow(0.225, pace));
  CHECK(picture(tower) == expected);
  // A better loss takes nothing back.
  pretend(freezer, 401, 800, 0.01);
  CHECK(picture(tower) == expected);
}

TEST_CASE("a look is at the weighted mean of the last quarter of the steps") {
  const Tower tower;
  AutoFreezer freezer(tower, layers, steady());
  pretend(freezer, 0, 150, 100);
  for (int64_t step = 150; step < 200; ++step) {
    freezer.apply(step);
    auto loss = torch::tensor({1.0F});
    freezer.observe(loss, 3);
    loss *= 2;
    freezer.observe(loss, 1);
    freezer.observe({}, 0);
  }
  freezer.apply(200);
  CHECK(freezer.decisions().at(0).loss == 1.25);
}

TEST_CASE("validation thaws what a memorised training set would leave frozen") {
  const Tower tower;
  AutoFreezer freezer(tower, layers, steady());
  CHECK_FALSE(freezer.report(2));
  pretend(freezer, 0, 50, 0.01);
  CHECK_FALSE(freezer.report(2));  // Too early to tell.
  pretend(freezer, 50, 300, 0.01);
  SECTION("a high loss") {
    CHECK(freezer.report(1.5));
    CHECK(freezer.decisions().back().from_validation);
    CHECK(freezer.decisions().back().step == 300);
    freezer.apply(300);
    CHECK(picture(tower) == "######");
  }
  SECTION("but not one that has been low, as overconfidence gives") {
    CHECK_FALSE(freezer.report(0.25));
    pretend(freezer, 300, 600, 0.01);
    CHECK_FALSE(freezer.report(1.5));
  }
  SECTION("nor one that comes too late to help") {
    pretend(freezer, 300, 701, 0.01);
    CHECK_FALSE(freezer.report(1.5));
  }
}

TEST_CASE("the rates are higher for few layers, and for those that thaw late") {
  const Tower tower;
  auto options = steady();
  options.rate_boost = 3;
  options.rates.thaw_warmup_steps = GENERATE(0, 20);
  const double warm_up = static_cast<double>(options.rates.thaw_warmup_steps);
  AutoFreezer freezer(tower, layers, options);
  thaw::AdamW optimizer(tower.parameters(), {.lr = 1});
  thaw::LrScheduler rates(optimizer, options.rates, freezer);
  const auto rate = [&](int64_t step, const std::string& name) {
    rates.apply(step);
    return rate_of(optimizer, tower, name);
  };
  pretend(freezer, 0, 201, 2 * std::pow(0.45, 0.99));
  CHECK(rate(0, "body.4.fc.weight") == 3);
  CHECK(rate(199, "body.3.fc.bias") == 3);
  CHECK(rate(199, "head.weight") == 1);
  // Three of six layers: with a boost of 3 for two, the factor is 6 / 3.
  CHECK(rate(200, "body.4.fc.weight") == Approx(2));
  CHECK(rate(210, "body.2.fc.weight") == Approx(warm_up > 0 ? 1 : 2));
  pretend(freezer, 201, 401, 2);
  CHECK(rate(500, "body.4.fc.weight") == 1);
  CHECK(rate(500, "stem.weight") == Approx(1000 / (960 - 400 - warm_up / 2)));
  CHECK(rate(500, "body.2.fc.weight") == Approx(1000 / (960 - 200 - warm_up / 2)));
}

TEST_CASE("progress follows the rates, at any length of run") {
  const Tower tower;
  auto options = steady();
  SECTION("a linear fall has done 1 - (1 - x)^2 of its work at x") {
    options.rates.final_factor = 0;
    AutoFreezer freezer(tower, layers, options);
    pretend(freezer, 0, 1000, 0.1);
    CHECK(steps_of(freezer) == std::vector<int64_t>{106, 226, 453});
  }
  SECTION("a long run") {
    options.rates.total_steps = 4'096'000'000'000;
    AutoFreezer freezer(tower, layers, options);
    pretend(freezer, 800'000'000'000, 800'000'000'300, 2);
    freezer.apply(830'000'000'000);
    CHECK(steps_of(freezer) == std::vector<int64_t>{820'000'000'000});
  }
  SECTION("short runs") {
    const int64_t steps = GENERATE(1, 2, 3, 4, 7, 8, 9, 16, 30, 63, 64, 65);
    options.rates = {.warmup_steps = steps / 10, .total_steps = steps};
    AutoFreezer freezer(tower, layers, options);
    pretend(freezer, 0, steps, 2);
    if (steps >= 4) CHECK(freezer.decisions().at(0).step <= steps / 4);
  }
}

TEST_CASE("a share of any depth trains at first, and the tolerance sets the limit") {
  const auto [floors, share, first] = GENERATE(table<int, double, int>({{1, 1.0 / 3, 1},
                                                                        {12, 1.0 / 3, 4},
                                                                        {30, 1.0 / 3, 10},
                                                                        {5, 0.01, 1},
                                                                        {5, 0.5, 3},
                                                                        {5, 1, 6}}));
  const Tower tower(floors);
  auto options = steady();
  options.start_share = share;
  options.tolerance = 0.3;
  AutoFreezer freezer(tower, layers, options);
  pretend(freezer, 0, 700, 1.4);
  CHECK(picture(tower) == std::string(floors + 1 - first, '.') + std::string(first, '#'));
}

TEST_CASE("overrides, and what was frozen before, are not thawed") {
  const Tower tower;
  thaw::get_parameter(tower, "body.2.fc.weight").requires_grad_(false);
  for (auto& parameter : tower.body->ptr(0)->parameters()) parameter.requires_grad_(false);
  auto options = steady();
  options.overrides = thaw::FreezeSchedule::unfreeze_at({{"stem", thaw::never}, {"body.1", 0}});
  {
    AutoFreezer freezer(tower, layers, options);
    pretend(freezer, 0, 200, 2);
    CHECK(picture(tower) == "..#..#");
    freezer.apply(200);
    CHECK(picture(tower) == "..#?##");
    CHECK_FALSE(tower.body->ptr(0)->is_training());
    CHECK(freezer.decisions().at(0).layers == 3);
  }
  CHECK(picture(tower) == "#.#?##");

  options = steady();
  options.freeze.keep_dropout = true;
  AutoFreezer freezer(tower, layers, options);
  freezer.apply(0);
  CHECK(tower.body->at<FloorImpl>(1).drop->is_training());
}

TEST_CASE("an AutoFreezer refuses what it cannot judge") {
  const Tower tower;
  const auto make = [&](auto change) {
    auto options = steady();
    change(options);
    return AutoFreezer(tower, layers, options);
  };
  CHECK_FAILS(make([](auto& o) { o.rates = {}; }), "rates.total_steps must be");
  CHECK_FAILS(make([](auto& o) { o.baseline_loss = 0; }), "baseline_loss is 0");
  CHECK_FAILS(make([](auto& o) { o.baseline_loss = INFINITY; }), "baseline_loss is inf");
  CHECK_FAILS(make([](auto& o) { o.start_share = 2; }), "start_share is 2");
  CHECK_FAILS(make([](auto& o) { o.tolerance = NAN; }), "tolerance is nan");
  CHECK_FAILS(make([](auto& o) { o.rate_boost = -1; }), "rate_boost is -1");
  CHECK_FAILS(make([](auto& o) { o.rest_share = 0.5; }), "rest_share is 0.5");
  CHECK_FAILS(make([](auto& o) { o.overrides = thaw::FreezeSchedule::on_plateau({"stem"}); }),
              "cannot have an on_plateau rule");
  CHECK_FAILS(AutoFreezer(tower, "bodi.*", steady()), "AutoFreezer");

  AutoFreezer freezer(tower, layers, steady());
  CHECK_FAILS(freezer.observe(torch::ones({})), "no step has been applied");
  freezer.apply(199);
  CHECK_FAILS(freezer.observe(torch::ones({3})), "must be one number, but has 3");
  CHECK_FAILS(freezer.observe({}), "must be one number");
  CHECK_FAILS(freezer.observe(torch::ones({}), -1), "the weight is -1");
  CHECK_FAILS(freezer.apply(200), "needs the losses of steps 150 to 199. Call observe");

  AutoFreezer moved = std::move(freezer);
  pretend(moved, 199, 201, 2);
  CHECK(picture(tower) == "######");
  CHECK_FAILS(freezer.decisions(), "moved from");  // NOLINT(bugprone-use-after-move)
}

TEST_CASE("label_entropy is the loss of the best constant answer") {
  using torch::nn::functional::cross_entropy;
  const auto classes = torch::tensor({{7, 0, -100}, {7, 7, -100}});
  auto shares = torch::full({6, 8}, 1e-300, torch::kDouble);
  shares.select(1, 0).fill_(0.25);
  shares.select(1, 7).fill_(0.75);
  CHECK(thaw::label_entropy(classes) ==
        Approx(cross_entropy(shares.log(), classes.flatten()).item<double>()));
  CHECK(thaw::label_entropy(torch::tensor({3, 3})) == 0);

  const auto applies = torch::tensor({{1., 0., 0.}, {1., 1., 0.}, {0., 0., 0.}, {1., 0., 0.}});
  const auto expected = torch::binary_cross_entropy(applies.mean(0).expand({4, 3}), applies);
  CHECK(thaw::label_entropy(applies) == Approx(expected.item<double>()));
  CHECK(thaw::label_entropy(applies.to(torch::kBool)) == Approx(expected.item<double>()));

  CHECK_FAILS(thaw::label_entropy({}), "no labels");
  CHECK_FAILS(thaw::label_entropy(torch::tensor({-100})), "all labels are negative");
  CHECK_FAILS(thaw::label_entropy(torch::tensor({4.5})), "variance");
}
