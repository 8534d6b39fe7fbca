#include "format.h"
#include "report/chart.h"
#include "report/results.h"
#include "support/testing.h"

using namespace thaw::testing;

namespace {

finetune::Results sample_results(const std::string& text) {
  return {.model = text,
          .data = text,
          .test_examples = 4,
          .history = {.losses = {2, 1, 0.5}, .validations = {{3, 1, {{"accuracy", 0.5}}}}},
          .thaws = {{1, text, 10}},
          .scores = {.metrics = {{"accuracy", 0.75}},
                     .labels = {{"easy", 2, 2, "", 0, 3}, {text, 2, 1, text, 1, 1}, {"absent"}}},
          .temperature = 1,
          .uncalibrated = {{{0.9, 0.75, 4}}, 0.15},
          .probe_metric = "accuracy",
          .layers = {{text, 0.25, 0.5, 1}}};
}

}  // namespace

TEST_CASE("the user's text stays text in the report") {
  const auto page = finetune::report_html(sample_results("</title><script>'\"&\x1B\xE9"));
  CHECK_THAT(page, ContainsSubstring("&#60;/title&#62;&#60;script&#62;&#39;&#34;&#38;\\x1b\\xe9"));
  CHECK_THAT(page, !ContainsSubstring("<script"));
  CHECK_THAT(page, !ContainsSubstring("http"));
}

TEST_CASE("the report lists the tested labels, hardest first") {
  const auto page = finetune::report_html(sample_results("hard"));
  CHECK(page.rfind("<td>hard</td>") < page.find("<td>easy</td>"));
  CHECK_THAT(page, ContainsSubstring("<td>easy</td>") && !ContainsSubstring("absent"));
}

TEST_CASE("the report names a temperature only where one was fitted") {
  auto results = sample_results("text");
  CHECK_THAT(finetune::report_html(results), ContainsSubstring("not calibrated"));
  results.temperature = 2;
  CHECK_THAT(finetune::report_html(results), ContainsSubstring("calibrated, T = 2.00"));
}

TEST_CASE("a chart maps its axes onto the plot and leaves out what is not finite") {
  const auto svg =
      finetune::render({.width = 158,
                        .height = 148,
                        .x = finetune::number_axis(10),
                        .y = finetune::percent_axis(),
                        .series = {{.points = {{0, 0}, {1, NAN}, {5, 0.25}, {10, 1}}}}});
  CHECK_THAT(svg, ContainsSubstring("points='42.0,110.0 92.0,85.0 142.0,10.0 '"));
}

TEST_CASE("ticks fall on round numbers") {
  const auto labels = [](const finetune::Axis& axis) {
    std::string joined;
    for (const auto& tick : axis.ticks) joined += tick.label + " ";
    return joined;
  };
  CHECK(labels(finetune::number_axis(891)) == "0 200 400 600 800 ");
  CHECK(labels(finetune::number_axis(0.3)) == "0.00 0.05 0.10 0.15 0.20 0.25 0.30 ");
  CHECK(labels(finetune::number_axis(2, 1)) == "0 1 2 ");
  CHECK(labels(finetune::range_axis(-1.2, 3.4)) == "-1 0 1 2 3 ");
}

TEST_CASE("counts and times are written for people") {
  CHECK(finetune::grouped(999) == "999");
  CHECK(finetune::grouped(22713216) == "22,713,216");
  CHECK(finetune::counted(1, "step") == "1 step");
  CHECK(finetune::counted(1200, "example") == "1,200 examples");
  CHECK(finetune::duration(59.6) == "1 min 00 s");
  CHECK(finetune::duration(7800) == "2 h 10 min");
}
