#include "report/chart.h"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <sstream>

#include "core/messages.h"
#include "format.h"

namespace finetune {

namespace {

class Plot {
 public:
  Plot(const Chart& chart, std::ostream& out)
      : chart_(chart), out_(out), top_(chart.markers.empty() ? 10 : 22) {}

  void draw_axes() {
    for (const auto& tick : chart_.y.ticks) {
      line("grid", left_, y(tick.value), right_, y(tick.value));
      text("end", left_ - 7, y(tick.value) + 4, tick.label);
    }
    for (const auto& tick : chart_.x.ticks) text("middle", x(tick.value), bottom_ + 17, tick.label);
    text("middle", (left_ + right_) / 2, chart_.height - 4, chart_.x.title);
  }

  void draw_markers() {
    double free_from = 0;  // A label that would cover its neighbour is left to the tooltip.
    for (const auto& marker : chart_.markers) {
      const double at = x(marker.x), half_width = 4.0 * static_cast<double>(marker.label.size());
      out_ << "<g class='marker'><title>" << escape_html(marker.tooltip) << "</title>";
      line("event", at, top_ - 4, at, bottom_);
      if (at - half_width >= free_from) {
        text("middle", at, top_ - 9, marker.label);
        free_from = at + half_width + 2;
      }
      out_ << "</g>\n";
    }
  }

  void draw(const Series& series) {
    auto points = series.points;
    std::erase_if(points,
                  [](const Point& p) { return !std::isfinite(p.x) || !std::isfinite(p.y); });
    out_ << "<g class='" << series.style << "'>";
    if (series.joined) {
      out_ << "<polyline points='";
      for (const auto& point : points) out_ << x(point.x) << ',' << y(point.y) << ' ';
      out_ << "'/>";
    }
    for (const auto& point : points) {
      if (point.tooltip.empty()) continue;
      out_ << "<circle cx='" << x(point.x) << "' cy='" << y(point.y) << "' r='" << point.radius
           << "'><title>" << escape_html(point.tooltip) << "</title></circle>";
    }
    out_ << "</g>\n";
  }

 private:
  static double share(const Axis& axis, double value) {
    return std::clamp((value - axis.low) / (axis.high - axis.low), 0.0, 1.0);
  }
  double x(double value) const { return left_ + share(chart_.x, value) * (right_ - left_); }
  double y(double value) const { return bottom_ - share(chart_.y, value) * (bottom_ - top_); }

  void line(std::string_view style, double x1, double y1, double x2, double y2) {
    out_ << "<path class='" << style << "' d='M" << x1 << ' ' << y1 << 'L' << x2 << ' ' << y2
         << "'/>";
  }

  void text(std::string_view anchor, double at_x, double at_y, std::string_view content) {
    out_ << "<text text-anchor='" << anchor << "' x='" << at_x << "' y='" << at_y << "'>"
         << escape_html(content) << "</text>";
  }

  const Chart& chart_;
  std::ostream& out_;
  double top_;
  double left_ = 42;
  double right_ = chart_.width - 16;
  double bottom_ = chart_.height - 38;
};

}  // namespace

std::string escape_html(std::string_view text) {
  std::string escaped;
  for (const char c : thaw::detail::printable(text)) {
    if (std::string_view("&<>\"'").find(c) == std::string_view::npos) {
      escaped += c;
    } else {
      escaped += "&#" + std::to_string(c) + ";";
    }
  }
  return escaped;
}

Axis range_axis(double low, double high, double step) {
  Axis axis{.low = low, .high = high};
  if (!std::isfinite(high - low) || high <= low) {
    axis.low = std::isfinite(low) ? low : 0;
    axis.high = axis.low + std::max(1.0, std::abs(axis.low));
  }
  const double wanted = std::max((axis.high - axis.low) / 6, step);
  const double power = std::pow(10, std::floor(std::log10(wanted)));
  const double ratio = wanted / power;
  step = power * (ratio <= 1 ? 1 : ratio <= 2 ? 2 : ratio <= 5 ? 5 : 10);
  const int decimals = std::max(0, -static_cast<int>(std::floor(std::log10(step))));
  const double first = std::ceil(axis.low / step);
  for (int i = 0; i <= 6 && (first + i) * step <= axis.high + 1e-9 * step; ++i) {
    axis.ticks.push_back({(first + i) * step, fixed((first + i) * step, decimals)});
  }
  return axis;
}

Axis number_axis(double high, double step) { return range_axis(0, high, step); }

Axis percent_axis() {
  auto axis = number_axis(1);
  for (auto& tick : axis.ticks) tick.label = percent(tick.value, 0);
  return axis;
}

std::string render(const Chart& chart) {
  std::ostringstream out;
  out << std::fixed << std::setprecision(1);
  out << "<figure><h2>" << escape_html(chart.title) << "</h2><p class='legend'>";
  for (const auto& series : chart.series) {
    if (series.name.empty()) continue;
    out << "<span><i class='" << series.style << "'></i>" << escape_html(series.name) << "</span>";
  }
  out << "</p>\n<svg role='img' aria-label='" << escape_html(chart.title) << "' viewBox='0 0 "
      << chart.width << ' ' << chart.height << "'>\n";
  Plot plot(chart, out);
  plot.draw_axes();
  plot.draw_markers();
  for (const auto& series : chart.series) plot.draw(series);
  out << "</svg><figcaption>" << escape_html(chart.caption) << "</figcaption></figure>\n";
  return out.str();
}

}  // namespace finetune
