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

Chart loss_chart(const History& history, const std::vector<Thaw>& thaws) {
  Chart chart{.title = "Loss",
              .caption = "Cross-entropy. A dashed line marks a change in what is frozen.",
              .width = 710,
              .height = 270,
              .x = number_axis(static_cast<double>(history.steps()), 1)};
  chart.x.title = "step";
  chart.series = {{"", "faint", loss_points(history.losses, 0)},
                  {"training", "main", loss_points(history.losses, history.losses.size() / 80)}};
  if (!history.validations.empty()) chart.series.push_back({"validation", "other", {}, false});
  for (const auto& [step, loss, accuracy] : history.validations) {
    chart.series.back().points.push_back(
        {static_cast<double>(step), loss,
         "loss " + fixed(loss, 3) + ", accuracy " + percent(accuracy), 5});
  }
  double highest = 0;
  for (const auto& series : chart.series) {
    for (const auto& point : series.points) highest = std::fmax(highest, point.y);
  }
  chart.y = number_axis(1.05 * highest);
  for (const auto& thaw : thaws) {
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
    points.push_back({static_cast<double>(points.size()), layer.*field,
                      layer.name + ": " + fixed(layer.*field, 3)});
  }
  return points;
}

Chart probe_chart(const std::vector<LayerScores>& layers) {
  return {.title = "Linear-probe accuracy",
          .caption = "How well a ridge classifier reads the label from each layer's mean token.",
          .x = layer_axis(layers),
          .y = percent_axis(),
          .series = {{"pretrained", "before",
                      layer_points(layers, &LayerScores::pretrained_probe_accuracy)},
                     {"fine-tuned", "main", layer_points(layers, &LayerScores::probe_accuracy)}}};
}

Chart cka_chart(const std::vector<LayerScores>& layers) {
  return {.title = "Similarity to the pretrained model",
          .caption = "At 1, training has left the geometry of the layer's output as it was.",
          .x = layer_axis(layers),
          .y = number_axis(1),
          .series = {{"linear CKA", "main", layer_points(layers, &LayerScores::cka)}}};
}

std::vector<Point> bin_points(const Reliability& reliability, int64_t examples) {
  std::vector<Point> points;
  points.reserve(reliability.bins.size());
  for (const auto& [confidence, accuracy, count] : reliability.bins) {
    points.push_back(
        {confidence, accuracy,
         counted(count, "example") + ", " + percent(confidence) + " sure, " + percent(accuracy) +
             " right",
         2.5 + 7 * std::sqrt(static_cast<double>(count) / static_cast<double>(examples))});
  }
  return points;
}

Chart reliability_chart(const Results& results) {
  Chart chart{
      .title = "Reliability",
      .caption = "Test accuracy by confidence. A larger dot holds more examples.",
      .x = percent_axis(),
      .y = percent_axis(),
      .series = {{"", "ideal", {{0, 0}, {1, 1}}},
                 {"as trained", "before", bin_points(results.uncalibrated, results.test_examples)},
                 {results.temperature == 1 ? "not calibrated"
                                           : "calibrated, T = " + fixed(results.temperature, 2),
                  "main", bin_points(results.calibrated, results.test_examples)}}};
  chart.x.title = "confidence";
  return chart;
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

std::string label_table(std::vector<LabelScore> labels) {
  const auto recall = [](const LabelScore& c) {
    return static_cast<double>(c.correct) / static_cast<double>(c.examples);
  };
  std::erase_if(labels, [](const LabelScore& c) { return c.examples == 0; });
  std::ranges::stable_sort(labels, {}, recall);
  std::vector<std::vector<std::string>> rows;
  rows.reserve(labels.size());
  for (const auto& c : labels) {
    rows.push_back({c.label, grouped(c.examples), percent(recall(c)), c.mistaken_for,
                    c.mistaken_count > 0 ? grouped(c.mistaken_count) : ""});
  }
  return table("Labels, hardest first",
               {{"label"},
                {"test examples", true},
                {"right", true},
                {"most often taken for"},
                {"times", true}},
               rows);
}

std::string headline(const Results& results) {
  const std::pair<std::string, std::string> figures[] = {
      {"Test accuracy", percent(results.test_accuracy)},
      {"Expected calibration error",
       percent(results.uncalibrated.ece) + " → " + percent(results.calibrated.ece)},
      {"Steps", grouped(results.history.steps())},
      {"Training time", duration(results.history.train_seconds)}};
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
       << "<header><h1>" << title << "</h1><p>" << grouped(std::ssize(results.labels))
       << " labels; " << grouped(results.train_examples) << " training, "
       << grouped(results.validation_examples) << " validation and "
       << grouped(results.test_examples) << " test examples</p></header>\n"
       << "<dl class='row'>" << headline(results) << "</dl>\n"
       << "<div class='row wide'>" << render(loss_chart(results.history, results.thaws))
       << thaw_table(results.thaws) << "</div>\n"
       << "<div class='row'>" << render(probe_chart(results.layers))
       << render(cka_chart(results.layers)) << render(reliability_chart(results)) << "</div>\n"
       << "<div class='row'>" << label_table(results.labels) << "</div>\n</body></html>\n";
  return page.str();
}

}  // namespace finetune
