#include "tasks/statistics.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace finetune {

namespace {

double mean(std::span<const double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

bool varies(std::span<const double> values) {
  return std::ranges::adjacent_find(values, std::not_equal_to()) != values.end();
}

/// Doubled, which no correlation notices.
std::vector<double> ranks_of(std::span<const double> values) {
  const auto before = [](double a, double b) { return std::weak_order(a, b) < 0; };
  std::vector<double> sorted(values.begin(), values.end()), ranks;
  std::ranges::sort(sorted, before);
  for (const double value : values) {
    const auto [first, last] = std::ranges::equal_range(sorted, value, before);
    ranks.push_back(static_cast<double>((first - sorted.begin()) + (last - sorted.begin())));
  }
  return ranks;
}

}  // namespace

LabelScore total(std::span<const LabelScore> scores) {
  LabelScore all;
  for (const auto& score : scores) {
    all.examples += score.examples;
    all.correct += score.correct;
    all.answered += score.answered;
  }
  return all;
}

Metrics micro_metrics(std::span<const LabelScore> scores) {
  const LabelScore all = total(scores);
  return {{"f1", all.f1()}, {"precision", all.precision()}, {"recall", all.recall()}};
}

double macro_f1(std::span<const LabelScore> scores) {
  double sum = 0;
  for (const auto& score : scores) sum += score.f1();
  return scores.empty() ? 0 : sum / static_cast<double>(scores.size());
}

double pearson(std::span<const double> first, std::span<const double> second) {
  if (!varies(first) || !varies(second)) return 0;
  const double first_mean = mean(first), second_mean = mean(second);
  double product = 0, first_square = 0, second_square = 0;
  for (size_t i = 0; i < first.size(); ++i) {
    const double a = first[i] - first_mean, b = second[i] - second_mean;
    product += a * b;
    first_square += a * a;
    second_square += b * b;
  }
  return product / std::sqrt(first_square * second_square);
}

double spearman(std::span<const double> first, std::span<const double> second) {
  return pearson(ranks_of(first), ranks_of(second));
}

}  // namespace finetune
