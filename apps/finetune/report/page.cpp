#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <sstream>

#include "format.h"
#include "report/chart.h"
#include "report/results.h"
#include "report/style.h"

namespace finetune {

namespace {

/// At most about 500 points, each the mean loss of the steps within `reach` of it.
std::vector<Point> loss_points(std::span<const float> losses, size_t reach) {
  std::vector<Point> points;
  for (size_t step = 0; step < losses.size(); step += losses.size() / 500 + 1) {
    const size_t near = std::min({reach, step, losses.size() - 1 - step});
    const auto window = losses.subspan(step - near, 2 * near + 1);
    const double sum = std::accumulate(window.begin(), window.end(), 0.0);
    points.push_back({static_cast<double>(step), sum / static_cast<double>(window.size())});
  }
  return points;
}

const char* loss_title(TaskKind task) {
  if (task == TaskKind::regress) return "Squared error of the standardised score.";
  if (task == TaskKind::multi_label) return "Binary cross-entropy.";
  return task == TaskKind::classify ? "Cross-entropy." : "Cross-entropy for each token.";
}

Chart loss_chart(const Results& results) {
  const History& history = results.history;
  Chart chart{.title = "Loss",
              .caption = loss_title(results.task) +
                         std::string(" A dashed line marks a change in what is frozen."),
              .width = 710,
              .height = 270,
              .x = number_axis(static_cast<double>(history.steps()), 1)};
  chart.x.title = "step";
  chart.series = {{"", "faint", loss_points(history.losses, 0)},
                  {"training", "main", loss_points(history.losses, history.losses.size() / 80)}};
  if (!history.validations.empty()) chart.series.push_back({"validation", "other", {}, false});
  for (const auto& validation : history.validations) {
    chart.series.back().points.push_back(
        {static_cast<double>(validation.step), validation.loss, describe(validation.all()), 5});
  }
  if (!results.decisions.empty()) chart.series.push_back({"limit for thawing", "before"});
  for (const auto& decision : results.decisions) {
    chart.series.back().points.push_back(
        {static_cast<double>(decision.step), decision.limit, decision.text});
  }
  double highest = 0;
  for (const auto& series : chart.series) {
    for (const auto& point : series.points) highest = std::fmax(highest, point.y);
  }
  chart.y = number_axis(1.05 * highest);
  for (const auto& thaw : results.thaws) {
    chart.markers.push_back(
        {static_cast<double>(thaw.step), std::to_string(chart.markers.size() + 1), thaw.change});
  }
  return chart;
}

Axis layer_axis(const std::vector<LayerScores>& layers) {
  Axis axis{.low = -0.4, .high = static_cast<double>(layers.size()) - 0.6, .title = "layer"};
  for (size_t i = 0; i < layers.size(); i += layers.size() / 9 + 1) {
    axis.ticks.push_back({static_cast<double>(i), i == 0 ? "emb." : std::to_string(i - 1)});
  }
  return axis;
}

std::vector<Point> layer_points(const std::vector<LayerScores>& layers,
                                double LayerScores::* field) {
  std::vector<Point> points;
  points.reserve(layers.size());
  for (const auto& layer : layers) {
    points.push_back({static_cast<double>(points.size()), std::max(layer.*field, 0.0),
                      layer.name + ": " + fixed(layer.*field, 3)});
  }
  return points;
}

Chart probe_chart(const Results& results) {
  const auto& layers = results.layers;
  return {
      .title = "Linear-probe " + metric_title(results.probe_metric),
      .caption = results.task == TaskKind::tokens
                     ? "How well ridge regression reads a word's tag from each layer."
                     : "How well ridge regression reads the answer from each layer's mean token.",
      .x = layer_axis(layers),
      .y = percent_axis(),
      .series = {{"pretrained", "before", layer_points(layers, &LayerScores::pretrained_probe)},
                 {"fine-tuned", "main", layer_points(layers, &LayerScores::probe)}}};
}

Chart cka_chart(const std::vector<LayerScores>& layers) {
  return {.title = "Similarity to the pretrained model",
          .caption = "At 1, training has left the geometry of the layer's output as it was.",
          .x = layer_axis(layers),
          .y = number_axis(1),
          .series = {{"linear CKA", "main", layer_points(layers, &LayerScores::cka)}}};
}

std::vector<Point> bin_points(const Reliability& reliability) {
  double answers = 0;
  for (const auto& bin : reliability.bins) answers += static_cast<double>(bin.count);
  std::vector<Point> points;
  points.reserve(reliability.bins.size());
  for (const auto& [confidence, accuracy, count] : reliability.bins) {
    points.push_back({confidence, accuracy,
                      counted(count, "answer") + ", " + percent(confidence) + " sure, " +
                          percent(accuracy) + " right",
                      2.5 + 7 * std::sqrt(static_cast<double>(count) / answers)});
  }
  return points;
}

Chart reliability_chart(const Results& results) {
  const double temperature = results.temperature.value_or(1);
  Chart chart{
      .title = "Reliability",
      .caption = "Accuracy by confidence, on the " + results.split() +
                 " examples. A larger dot holds more answers.",
      .x = percent_axis(),
      .y = percent_axis(),
      .series = {{"", "ideal", {{0, 0}, {1, 1}}},
                 {"as trained", "before", bin_points(results.uncalibrated)},
                 {temperature == 1 ? "not calibrated" : "calibrated, T = " + fixed(temperature, 2),
                  "main", bin_points(results.calibrated)}}};
  chart.x.title = "confidence";
  return chart;
}

/// Of at most about 500 examples.
Chart estimate_chart(const Scores& scores) {
  const auto [low, high] = std::ranges::minmax(scores.truths);
  const auto [least, most] = std::ranges::minmax(scores.estimates);
  const Axis axis = range_axis(std::fmin(low, least), std::fmax(high, most));
  Chart chart{.title = "Estimates",
              .caption = "The model's score against the right one.",
              .x = axis,
              .y = axis,
              .series = {{"", "ideal", {{axis.low, axis.low}, {axis.high, axis.high}}},
                         {"", "main", {}, false}}};
  chart.x.title = "right score";
  for (size_t i = 0; i < scores.truths.size(); i += scores.truths.size() / 500 + 1) {
    const double truth = scores.truths[i], estimate = scores.estimates[i];
    chart.series.back().points.push_back(
        {truth, estimate, fixed(estimate, 3) + " for " + fixed(truth, 3), 2});
  }
  return chart;
}

/// Those that the task and its examples allow.
std::string small_charts(const Results& results) {
  std::string charts;
  if (!results.probe_metric.empty()) charts += render(probe_chart(results));
  if (!results.layers.empty()) charts += render(cka_chart(results.layers));
  if (!results.uncalibrated.bins.empty()) charts += render(reliability_chart(results));
  if (!results.scores.truths.empty()) charts += render(estimate_chart(results.scores));
  return charts;
}

struct Heading {
  std::string text;
  bool numeric = false;
};

std::string table(std::string_view title, const std::vector<Heading>& headings,
                  const std::vector<std::vector<std::string>>& rows) {
  std::ostringstream out;
  const auto cell = [&](std::string_view tag, size_t column, std::string_view text) {
    out << '<' << tag << (headings[column].numeric ? " class='number'>" : ">") << escape_html(text)
        << "</" << tag << '>';
  };
  out << "<section><h2>" << title << "</h2><div class='scroll'><table>\n<tr>";
  for (size_t i = 0; i < headings.size(); ++i) cell("th", i, headings[i].text);
  for (const auto& row : rows) {
    out << "</tr>\n<tr>";
    for (size_t i = 0; i < row.size(); ++i) cell("td", i, row[i]);
  }
  out << "</tr></table></div></section>\n";
  return out.str();
}

std::string thaw_table(const std::vector<Thaw>& thaws) {
  std::vector<std::vector<std::string>> rows;
  rows.reserve(thaws.size());
  for (const auto& [step, change, trainable] : thaws) {
    rows.push_back(
        {std::to_string(rows.size() + 1), std::to_string(step), change, grouped(trainable)});
  }
  if (rows.empty()) rows.push_back({"", "", "none during this run", ""});
  return table("Thaws", {{"", true}, {"step", true}, {"change"}, {"trainable", true}}, rows);
}

/// A row of the page, or nothing under a fixed schedule.
std::string decision_table(const std::vector<Decision>& decisions) {
  if (decisions.empty()) return "";
  std::vector<std::vector<std::string>> rows;
  rows.reserve(decisions.size());
  for (const auto& d : decisions) {
    rows.push_back({std::to_string(d.step), d.evidence, fixed(d.loss, 3), fixed(d.limit, 3),
                    grouped(d.training_layers) + " of " + grouped(d.layers)});
  }
  const std::vector<Heading> headings{
      {"step", true}, {"evidence"}, {"loss", true}, {"limit", true}, {"layers that train", true}};
  return "<div class='row'>" + table("Decisions", headings, rows) + "</div>\n";
}

std::string label_table(const Results& results) {
  auto labels = results.scores.labels;
  std::erase_if(labels, [](const LabelScore& c) { return c.examples == 0; });
  if (labels.empty()) return "";
  std::ranges::stable_sort(labels, {}, &LabelScore::f1);
  const bool has_mistakes = results.task == TaskKind::classify;
  std::vector<Heading> headings{{"label"},
                                {"in the " + results.split() + " set", true},
                                {"precision", true},
                                {"recall", true},
                                {"F1", true}};
  if (has_mistakes) headings.insert(headings.end(), {{"most often taken for"}, {"times", true}});
  std::vector<std::vector<std::string>> rows;
  rows.reserve(labels.size());
  for (const auto& c : labels) {
    rows.push_back({c.label, grouped(c.examples), percent(c.precision()), percent(c.recall()),
                    percent(c.f1()), c.mistaken_for,
                    c.mistaken_count > 0 ? grouped(c.mistaken_count) : ""});
    rows.back().resize(headings.size());
  }
  return table("Labels, hardest first", headings, rows);
}

std::string headline(const Results& results) {
  std::vector<std::pair<std::string, std::string>> figures;
  for (const auto& [name, value] : results.scores.metrics) {
    const std::string split = results.test_examples > 0 ? "Test " : "Validation ";
    figures.emplace_back(split + metric_title(name), metric_text(name, value));
  }
  if (results.has_test_calibration()) {
    figures.emplace_back("Expected calibration error", percent(results.uncalibrated.ece) + " → " +
                                                           percent(results.calibrated.ece));
  }
  figures.emplace_back("Steps", grouped(results.history.steps()));
  if (results.kept_step < results.history.steps()) {
    figures.emplace_back("Kept step", grouped(results.kept_step));
  }
  figures.emplace_back("Training time", duration(results.history.train_seconds));
  std::ostringstream out;
  for (const auto& [name, value] : figures)
    out << "<div><dt>" << name << "</dt><dd>" << value << "</dd></div>";
  return out.str();
}

}  // namespace

std::string report_html(const Results& results) {
  const auto title = escape_html(results.model + " on " + results.data);
  std::ostringstream page;
  page << "<!DOCTYPE html>\n<html lang='en'><head><meta charset='utf-8'>\n"
       << "<meta name='viewport' content='width=device-width, initial-scale=1'>\n"
       << "<title>" << title << "</title>\n<style>" << report_style << "</style></head><body>\n"
       << "<header><h1>" << title << "</h1><p>" << name_of(results.task) << "; "
       << (results.labels > 1 ? grouped(results.labels) + " labels; " : "")
       << grouped(results.train_examples) << " training, " << grouped(results.validation_examples)
       << " validation and " << grouped(results.test_examples) << " test examples</p></header>\n"
       << "<dl class='row'>" << headline(results) << "</dl>\n"
       << "<div class='row wide'>" << render(loss_chart(results)) << thaw_table(results.thaws)
       << "</div>\n"
       << decision_table(results.decisions) << "<div class='row'>" << small_charts(results)
       << "</div>\n"
       << "<div class='row'>" << label_table(results) << "</div>\n</body></html>\n";
  return page.str();
}

}  // namespace finetune
