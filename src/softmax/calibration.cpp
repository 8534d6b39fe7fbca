#include <algorithm>
#include <cmath>
#include <vector>

#include <ATen/ATen.h>

#include <thaw/softmax/calibration.h>

#include "compat/parallel.h"
#include "core/messages.h"
#include "kernels/softmax.h"
#include "softmax/backend.h"
#include "softmax/checks.h"

namespace thaw {
namespace {

constexpr int64_t max_bins = 1'000'000;

/// The rows that have a label, on the CPU.
struct LabelledRows {
  LabelledRows(std::string_view caller, std::string_view name, const at::Tensor& all_scores,
               const at::Tensor& all_labels) {
    const int64_t ignored = CrossEntropyOptions{}.ignore_index;
    detail::check_floats(caller, name, all_scores);
    detail::check_classes(caller, all_scores.size(-1));
    const detail::CheckedLabels checked = detail::checked_labels(
        caller, all_labels, detail::row_shape(all_scores), all_scores.size(-1), ignored);
    labels = checked.flat;
    if (checked.ignored_rows == labels.numel()) detail::fail(caller, "there is no labelled row.");
    scores = detail::as_rows(all_scores.detach()).cpu();
    if (checked.ignored_rows == 0) return;
    const at::Tensor rows = (labels != ignored).nonzero().view(-1);
    scores = scores.index_select(0, rows);
    labels = labels.index_select(0, rows);
  }

  at::Tensor scores;
  at::Tensor labels;
};

bool are_probabilities(const at::Tensor& scores) {
  constexpr double rounding = 1e-2;  // That of bfloat16.
  return scores.min().item<double>() >= 0 &&
         (scores.sum(1, false, at::kDouble) - 1).abs().max().item<double>() <= rounding;
}

/// The first two derivatives of the summed loss with respect to 1 / T, in which it is convex.
struct LossSlope {
  double first = 0;
  double second = 0;
};

/// A row's are the mean and the variance of its logits less the label's, under its softmax.
/// `deficits` is how far each label's logit lies below the highest. The blocks that are summed do
/// not depend on the number of threads.
template <class T>
LossSlope loss_slope(const at::Tensor& logits, const double* deficits, double inverse) {
  const int64_t rows = logits.size(0), classes = logits.size(1);
  const T* values = logits.data_ptr<T>();
  const int64_t block = std::max<int64_t>(detail::rows_per_thread(classes), 1);
  std::vector<LossSlope> parts((rows + block - 1) / block);
  detail::parallel_for(std::ssize(parts), /*grain=*/1, [&](int64_t begin, int64_t end) {
    std::vector<double> wide(classes);
    for (int64_t row = begin * block; row < std::min(end * block, rows); ++row) {
      std::copy_n(values + row * classes, classes, wide.data());
      const auto [mean, variance] = kernels::softmax_moments(wide.data(), classes, inverse);
      parts[row / block].first += mean + deficits[row];
      parts[row / block].second += variance;
    }
  });
  LossSlope slope;
  for (const LossSlope& part : parts)
    slope = {slope.first + part.first, slope.second + part.second};
  return slope;
}

std::vector<ReliabilityBin> bin_rows(std::string_view caller, const at::Tensor& probabilities,
                                     const at::Tensor& labels, int64_t count) {
  if (count < 1 || count > max_bins) {
    detail::fail(caller, "bins is ", count, ". It must be from 1 to ",
                 detail::with_commas(max_bins), ".");
  }
  const LabelledRows rows(caller, "the probabilities", probabilities, labels);
  if (!((rows.scores >= 0) & (rows.scores <= 1)).all().item<bool>()) {
    detail::fail(caller,
                 "the probabilities must be from 0 to 1. Pass logits through softmax first.");
  }
  const auto [highest, predicted] = rows.scores.max(1);
  const at::Tensor confidences = highest.to(at::kDouble);
  const at::Tensor right = predicted == rows.labels;

  std::vector<ReliabilityBin> bins(count);
  for (int64_t i = 0; i < count; ++i) {
    bins[i].lower = static_cast<double>(i) / static_cast<double>(count);
    bins[i].upper = static_cast<double>(i + 1) / static_cast<double>(count);
  }
  for (int64_t row = 0; row < confidences.numel(); ++row) {
    const double confidence = confidences.data_ptr<double>()[row];
    ReliabilityBin& bin = *std::ranges::lower_bound(bins, confidence, {}, &ReliabilityBin::upper);
    bin.count += 1;
    bin.confidence += confidence;
    bin.accuracy += right.data_ptr<bool>()[row] ? 1 : 0;
  }
  for (ReliabilityBin& bin : bins) {
    if (bin.count == 0) continue;
    bin.confidence /= static_cast<double>(bin.count);
    bin.accuracy /= static_cast<double>(bin.count);
  }
  return bins;
}

}  // namespace

double fit_temperature(const at::Tensor& logits, const at::Tensor& labels,
                       const FitTemperatureOptions& options) {
  constexpr std::string_view caller = "fit_temperature";
  detail::check_temperature(caller, options.min);
  detail::check_temperature(caller, options.max);
  if (options.min > options.max) {
    detail::fail(caller, "min is ", options.min, ", which is above max, ", options.max, ".");
  }
  const LabelledRows rows(caller, "the logits", logits, labels);
  const at::Tensor scores = detail::contiguous_as(rows.scores, detail::math_dtype(rows.scores));
  const at::Tensor deficits = scores.amax(1).to(at::kDouble) -
                              scores.gather(1, rows.labels.unsqueeze(1)).view(-1).to(at::kDouble);
  if (!deficits.isfinite().all().item<bool>()) {
    detail::fail(caller, "the logits must be finite, or -inf for a class that is not the label.");
  }

  if (are_probabilities(rows.scores)) {
    detail::fail(caller,
                 "these are probabilities: each row is not negative and sums to 1. Give the ",
                 "logits, as in head->logits(x).");
  }
  // Without a mistake, sharper is always better, and the rows say nothing about how sharp.
  if (!deficits.any().item<bool>()) return std::clamp(1.0, options.min, options.max);

  const auto slope_at = [&](double inverse) {
    const auto slope = scores.scalar_type() == at::kDouble ? loss_slope<double> : loss_slope<float>;
    return slope(scores, deficits.data_ptr<double>(), inverse);
  };
  double low = 1 / options.max;
  double high = 1 / options.min;
  if (slope_at(low).first >= 0) return options.max;
  if (slope_at(high).first <= 0) return options.min;

  // Newton's method, which halves the bracket instead whenever it would leave it or fail to shrink.
  double inverse = std::sqrt(low * high);
  double last_move = high - low;
  while (last_move > 1e-12 * inverse) {
    const LossSlope slope = slope_at(inverse);
    (slope.first > 0 ? high : low) = inverse;
    double next = inverse - slope.first / slope.second;
    const bool converging = next >= low && next <= high && std::abs(next - inverse) < last_move / 2;
    if (!converging) next = std::sqrt(low * high);
    last_move = std::abs(next - inverse);
    inverse = next;
  }
  return 1 / inverse;
}

std::vector<ReliabilityBin> reliability_bins(const at::Tensor& probabilities,
                                             const at::Tensor& labels, int64_t bins) {
  return bin_rows("reliability_bins", probabilities, labels, bins);
}

double expected_calibration_error(const at::Tensor& probabilities, const at::Tensor& labels,
                                  int64_t bins) {
  double error = 0;
  double rows = 0;
  for (const auto& bin : bin_rows("expected_calibration_error", probabilities, labels, bins)) {
    error += static_cast<double>(bin.count) * std::abs(bin.accuracy - bin.confidence);
    rows += static_cast<double>(bin.count);
  }
  return error / rows;
}

}  // namespace thaw
