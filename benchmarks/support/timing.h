// Timing contenders side by side, and printing the result as a Markdown table.
#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <iomanip>
#include <iostream>
#include <sstream>
#include <string>
#include <vector>

namespace thaw::bench {

using Work = std::function<void()>;

inline double seconds_of(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

/// The median seconds of each contender. They take turns, so that a change in the machine's speed
/// falls on all alike. One round before the others warms up and is not counted.
inline std::vector<double> alternate(const std::vector<Work>& contenders, int rounds) {
  for (const auto& work : contenders) work();
  std::vector<std::vector<double>> samples(contenders.size());
  for (int round = 0; round < rounds; ++round) {
    for (size_t i = 0; i < contenders.size(); ++i) samples[i].push_back(seconds_of(contenders[i]));
  }
  std::vector<double> medians(samples.size());
  std::ranges::transform(samples, medians.begin(), median);
  return medians;
}

inline std::string fixed(double value, int decimals) {
  std::ostringstream text;
  text << std::fixed << std::setprecision(decimals) << value;
  return text.str();
}

inline std::string milliseconds(double seconds) {
  return fixed(seconds * 1e3, seconds < 0.1 ? 2 : 0) + " ms";
}

inline std::string ratio(double value) { return fixed(value, 2) + "x"; }

using Row = std::vector<std::string>;

/// The first row is the header.
inline void print_table(std::vector<Row> rows) {
  std::vector<size_t> widths(rows.front().size());
  for (auto& row : rows) {
    row.resize(widths.size());
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  Row rule;
  for (const size_t width : widths) rule.emplace_back(width, '-');
  rows.insert(rows.begin() + 1, rule);
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      std::cout << "| " << row[i] << std::string(widths[i] - row[i].size() + 1, ' ');
    }
    std::cout << "|\n";
  }
  std::cout << '\n' << std::flush;
}

}  // namespace thaw::bench
