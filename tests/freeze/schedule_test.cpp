#include <thaw/freeze/freezer.h>

#include "freeze/models.h"

using namespace freeze_tests;
using thaw::FreezeSchedule;
using thaw::never;

namespace {

Names pictures(const FreezeSchedule& schedule, const std::vector<int64_t>& steps) {
  const thaw::testing::LogCapture quiet;
  const Net net;
  thaw::Freezer freezer(net, schedule);
  Names result;
  for (const int64_t step : steps) {
    freezer.apply(step);
    result.push_back(picture(net));
  }
  return result;
}

}  // namespace

TEST_CASE("the frozen set is a function of the step, in any order of steps") {
  const auto schedule = FreezeSchedule::unfreeze_at({{"blocks", 100}, {"stem", never}});
  CHECK(pictures(schedule, {0, 99, 100, 5, 1000}) ==
        Names{"....#", "....#", ".####", "....#", ".####"});
  CHECK(pictures(schedule, {150}) == Names{".####"});
  CHECK(pictures(FreezeSchedule::unfreeze_at({{"*", 1}}), {0, 1}) == Names{".....", "#####"});
  CHECK(pictures(FreezeSchedule(), {0}) == Names{"#####"});
}

TEST_CASE("the later of two rules wins") {
  CHECK(pictures(FreezeSchedule::unfreeze_at({{"**", 5}, {"blocks.1", 0}}), {0}) == Names{"..#.."});
  CHECK(pictures(FreezeSchedule::unfreeze_at({{"blocks.1", 0}, {"**", 5}}), {0}) == Names{"....."});
  CHECK(pictures(FreezeSchedule::unfreeze_at({{"*, !head, !**.norm", 5}}), {0}) == Names{".???#"});
}

TEST_CASE("windows freeze again") {
  const auto schedule =
      FreezeSchedule::unfreeze_at({{"stem", {{2, 4}, {6, never}}}, {"head", {{0, 3}}}});
  CHECK(pictures(schedule, {1, 2, 3, 4, 6}) == Names{".####", "#####", "####.", ".###.", "####."});
}

TEST_CASE("layers thaw top-down and bottom-up") {
  CHECK(pictures(FreezeSchedule::top_down("stem, blocks.*", {.every = 10}), {9, 10, 20, 39, 40}) ==
        Names{"....#", "...##", "..###", ".####", "#####"});
  const auto in_pairs =
      FreezeSchedule::bottom_up("stem, blocks.*", {.every = 10, .start = 3, .group_size = 3});
  CHECK(pictures(in_pairs, {2, 3, 12, 13}) == Names{"....#", "###.#", "###.#", "#####"});
  CHECK(pictures(FreezeSchedule::top_down("*", {.every = 1, .start = 0}) +
                     FreezeSchedule::unfreeze_at({{"blocks.0", never}}),
                 {0, 1, 2}) == Names{"....#", "..###", "#.###"});
  CHECK(pictures(FreezeSchedule::top_down("blocks.*", {.every = never - 1}), {never - 1}) ==
        Names{"#..##"});
}

TEST_CASE("a bad entry is named at construction") {
  const Net net;
  const auto make = [&](const std::vector<thaw::FreezeRule>& rules) {
    return thaw::Freezer(net, FreezeSchedule::unfreeze_at(rules));
  };
  CHECK_FAILS(make({{"stem", 1}, {"block.1", 1}}), R"("block.1". Did you mean "blocks.1")");
  CHECK_FAILS(make({{"head", 1}, {"*", 1}}),
              R"(rule 2: "*" means everything and must stand alone)");
  CHECK_FAILS(make({{"blocks.0.drop", 1}}), R"("blocks.0.drop" has no parameters)");
  CHECK_FAILS(make({{"stem", -1}}), R"("stem" has the negative step -1)");
  CHECK_FAILS(make({{"stem", {{5, 5}}}}), "must end after it begins");
  CHECK_FAILS(make({{"stem", {{5, 9}, {7, 12}}}}), "must begin after the one before");
  CHECK_FAILS(make({}).apply(-1), "not -1");
  CHECK_FAILS(FreezeSchedule::top_down("blocks.*", {.every = 0}), "every = 0");
  CHECK_FAILS(FreezeSchedule::top_down("blocks.*", {.start = -2}), "negative step -2");
  CHECK_FAILS(FreezeSchedule::top_down("blocks.*", {.group_size = 0}), "group_size = 0");
  CHECK_FAILS(FreezeSchedule::on_plateau({"stem"}, {.patience = 0}), "patience = 0");
  CHECK_FAILS(FreezeSchedule::on_plateau({"stem"}) + FreezeSchedule::on_plateau({"head"}),
              "only one");
  CHECK(picture(net) == "#####");
}

TEST_CASE("phases advance when the metric stops improving") {
  const thaw::testing::LogCapture quiet;
  const bool maximize = GENERATE(false, true);
  const Net net;
  thaw::Freezer freezer(
      net, FreezeSchedule::on_plateau({"blocks.2", "blocks"},
                                      {.patience = 2, .min_delta = 0.1, .maximize = maximize}));
  Names seen;
  int64_t step = 0;
  freezer.apply(step);
  for (const double loss : {3.0, 2.95, 2.0, 2.5, 1.95, std::nan(""), 2.0, 9.0, 9.0}) {
    const bool ended = freezer.report(maximize ? -loss : loss);
    CHECK(freezer.apply(step += 10) == ended);
    seen.push_back(picture(net));
  }
  CHECK(seen ==
        Names{"#...#", "#...#", "#...#", "#...#", "#..##", "#..##", "#####", "#####", "#####"});
  CHECK(freezer.groups().at(0).windows.at(0) == thaw::StepWindow{50, never});
}

TEST_CASE("a run that resumes at any point passes through the same phases") {
  const thaw::testing::LogCapture quiet;
  const auto schedule =
      FreezeSchedule::on_plateau({"blocks.2", "blocks.1", "stem"}, {.patience = 2});
  const std::vector<double> losses = {0.3, 0.1 + 0.2, 0.2, 0.4, 0.4, 0.1, 0.1, 0.1, 0.5};
  const auto run = [&](int64_t break_at) {
    const Net net;
    thaw::Freezer freezer(net, schedule);
    Names seen;
    for (int64_t step = 0; step < std::ssize(losses); ++step) {
      if (step == break_at) {
        const std::string saved = freezer.state();
        freezer = thaw::Freezer(net, schedule);
        freezer.load_state(saved);
      }
      freezer.apply(step);
      seen.push_back(picture(net) + freezer.table());
      freezer.report(losses[step]);
    }
    return seen;
  };
  for (int64_t step = 0; step < std::ssize(losses); ++step) CHECK(run(step) == run(-1));
}

TEST_CASE("a state that does not fit is refused and changes nothing") {
  const Net net;
  thaw::Freezer advanced(net, FreezeSchedule::on_plateau({"blocks", "stem"}));
  for (int i = 0; i < 3; ++i) advanced.report(1.0);
  thaw::Freezer freezer(net, FreezeSchedule::on_plateau({"blocks"}));
  const std::string before = freezer.state();
  CHECK_FAILS(freezer.load_state(advanced.state()), "in phase 2, but this schedule has 1");
  CHECK_FAILS(freezer.load_state(R"({"version": 2})"), "format version 2");
  CHECK_FAILS(freezer.load_state(R"({"version": 1, "phase": -1})"), R"(no valid "phase")");
  CHECK_FAILS(freezer.load_state("[]"), R"(no valid "version")");
  CHECK(freezer.state() == before);
}

TEST_CASE("a schedule prints as a table, and each change is logged once") {
  const Net net;
  thaw::Freezer freezer(net, FreezeSchedule::top_down("blocks.*", {.every = 2, .group_size = 2}) +
                                 FreezeSchedule::unfreeze_at({{"stem", {{0, 3}}}}));
  CHECK(freezer.table() ==
        "group               parameters  trains\n"
        "blocks.2, blocks.1          56  from step 2\n"
        "blocks.0                    28  from step 4\n"
        "stem                        16  steps 0 to 2\n"
        "(the rest)                  10  always\n");
  CHECK(picture(net) == "#####");
  const thaw::testing::LogCapture log;
  for (int64_t step = 0; step < 8; ++step) freezer.apply(step);
  CHECK(log.lines == Names{R"(step 0: froze "blocks.2, blocks.1" (56 parameters))",
                           R"(step 0: froze "blocks.0" (28 parameters))",
                           R"(step 2: thawed "blocks.2, blocks.1" (56 parameters))",
                           R"(step 3: froze "stem" (16 parameters))",
                           R"(step 4: thawed "blocks.0" (28 parameters))"});
}

TEST_CASE("a schedule file reads as people write it, and round-trips") {
  const thaw::testing::TempDir folder;
  const auto read = FreezeSchedule::read(folder.write("edited.json",
                                                      "\xEF\xBB\xBF"
                                                      R"({
    "version": 1,  // may be left out
    "rules": [
      {"top_down": "blocks.*", "every": 1e2, "start": 5, "group_size": 2},
      {"bottom_up": "blocks.0.*"},
      {"select": "stem", "unfreeze_at": "never"},
      {"select": "head", "unfreeze_at": 7},
      /* twice */ {"select": "head.bias", "windows": [[1, 2], [5, "never"],]},
      {"on_plateau": ["**.norm", "**.fc"], "patience": 3, "min_delta": 0.25, "maximize": true},
    ],
  })"));
  const auto built =
      FreezeSchedule::top_down("blocks.*", {.every = 100, .start = 5, .group_size = 2}) +
      FreezeSchedule::bottom_up("blocks.0.*") +
      FreezeSchedule::unfreeze_at(
          {{"stem", never}, {"head", 7}, {"head.bias", {{1, 2}, {5, never}}}}) +
      FreezeSchedule::on_plateau({"**.norm", "**.fc"},
                                 {.patience = 3, .min_delta = 0.25, .maximize = true});
  CHECK(read.to_json() == built.to_json());
  built.write(folder / "written.json");
  const auto again = FreezeSchedule::read(folder / "written.json");
  CHECK(again.to_json() == built.to_json());
  CHECK(pictures(again, {0, 1, 2, 5, 7}) == pictures(built, {0, 1, 2, 5, 7}));
  CHECK(FreezeSchedule::from_json(FreezeSchedule().to_json()).to_json() ==
        FreezeSchedule().to_json());
}

TEST_CASE("an error in a schedule file gives the place and the cause") {
  const auto second_rule = [](const std::string& rule) {
    return FreezeSchedule::from_json(R"({"rules": [{"top_down": "a.*"}, )" + rule + "]}");
  };
  CHECK_FAILS(second_rule(R"({"select": "a", "unfreeze": 1})"),
              R"(rule 2 cannot have the key "unfreeze".)");
  CHECK_FAILS(second_rule(R"({"select": "a", "unfreeze_at": 1.5})"),
              R"("unfreeze_at" of rule 2 must be a step or "never", not 1.5.)");
  CHECK_FAILS(second_rule(R"({"select": "a", "unfreeze_at": 18446744073709551615})"),
              "must be a step");
  CHECK_FAILS(second_rule(R"({"select": "a", "unfreeze_at": -3})"),
              R"(rule 2: "a" has the negative)");
  CHECK_FAILS(second_rule(R"({"select": "a"})"),
              R"(rule 2 needs either "unfreeze_at" or "windows")");
  CHECK_FAILS(second_rule(R"({"select": "a", "windows": [[1]]})"),
              R"(window 1 of "windows" of rule 2 must hold two steps)");
  CHECK_FAILS(second_rule(R"({"select": "a..b", "unfreeze_at": 1})"),
              R"("select" of rule 2 is not a selector: "a..b" has an empty segment)");
  CHECK_FAILS(second_rule(R"({"on_plateau": "a"})"), "must be a list");
  CHECK_FAILS(second_rule("{}"), "rule 2 needs one of the keys");
  CHECK_FAILS(second_rule("\n{,}"), "line 2");
  CHECK_FAILS(FreezeSchedule::from_json("[]"), "the schedule must be an object");
  const thaw::testing::TempDir folder;
  CHECK_FAILS(FreezeSchedule::read(folder.write("new.json", R"({"version": 2, "stages": []})")),
              R"(new.json": the schedule has format version 2)");
  CHECK_FAILS(FreezeSchedule::read(folder / "missing.json"), "missing.json");
}
