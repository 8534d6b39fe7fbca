// Line charts as inline SVG. Their colours come from the page's style sheet, by class.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace finetune {

/// Makes any text safe inside an HTML element or a quoted attribute.
std::string escape_html(std::string_view text);

struct Tick {
  double value = 0;
  std::string label;
};

struct Axis {
  double low = 0;
  double high = 1;
  std::vector<Tick> ticks;
  std::string title;
};

/// With ticks at round numbers. `step` is the least distance between two.
Axis range_axis(double low, double high, double step = 0);
/// From zero.
Axis number_axis(double high, double step = 0);
/// From zero to one, in per cent.
Axis percent_axis();

struct Point {
  double x = 0;
  double y = 0;
  std::string tooltip;  ///< A point that has one is drawn as a dot.
  double radius = 3.5;
};

struct Series {
  std::string name;   ///< For the legend. Empty leaves the series out of it.
  std::string style;  ///< A class of the style sheet.
  std::vector<Point> points;
  bool joined = true;
};

/// A vertical line with a short label above it.
struct Marker {
  double x = 0;
  std::string label;
  std::string tooltip;
};

struct Chart {
  std::string title;
  std::string caption;
  double width = 340;
  double height = 250;
  Axis x;
  Axis y;
  std::vector<Series> series;
  std::vector<Marker> markers;
};

/// A <figure>. Points that are not finite are left out.
std::string render(const Chart& chart);

}  // namespace finetune
