#include <cmath>

#include <ATen/ATen.h>

#include <thaw/softmax/calibration.h>
#include <thaw/softmax/softmax.h>

#include "core/messages.h"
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
    const at::Tensor flat =
        detail::checked_labels(caller, all_labels, detail::row_shape(all_scores),
                               all_scores.size(-1), ignored)
            .cpu();
    const at::Tensor rows = (flat != ignored).nonzero().view(-1);
    if (rows.numel() == 0) detail::fail(caller, "there is no labelled row.");
    scores = detail::as_rows(all_scores.detach()).cpu().index_select(0, rows);
    labels = flat.index_select(0, rows);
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

LossSlope loss_slope(const LabelledRows& rows, double inverse) {
  LossSlope slope;
  const int64_t step = std::max<int64_t>((int64_t{1} << 18) / rows.scores.size(1), 1);
  for (int64_t begin = 0; begin < rows.scores.size(0); begin += step) {
    const at::Tensor x = rows.scores.slice(0, begin, begin + step).to(at::kDouble);
    const at::Tensor p = softmax(x, {.temperature = 1 / inverse});
    const at::Tensor at_label = x.gather(1, rows.labels.slice(0, begin, begin + step).unsqueeze(1));
    const at::Tensor lead = (x - at_label).masked_fill_(p == 0, 0);
    const at::Tensor mean = (p * lead).sum(1, /*keepdim=*/true);
    slope.first += mean.sum().item<double>();
    slope.second += (p * (lead - mean).square()).sum().item<double>();
  }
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
  if (!rows.scores.amax(1).isfinite().all().item<bool>() ||
      !rows.scores.gather(1, rows.labels.unsqueeze(1)).isfinite().all().item<bool>()) {
    detail::fail(caller, "the logits must be finite, or -inf for a class that is not the label.");
  }

  if (are_probabilities(rows.scores)) {
    detail::fail(caller,
                 "these are probabilities: each row is not negative and sums to 1. Give the ",
                 "logits, as in head->logits(x).");
  }
  // Without a mistake, sharper is always better, and the rows say nothing about how sharp.
  if (rows.scores.gather(1, rows.labels.unsqueeze(1)).equal(rows.scores.amax(1, true))) {
    return std::clamp(1.0, options.min, options.max);
  }

  double low = 1 / options.max;
  double high = 1 / options.min;
  if (loss_slope(rows, low).first >= 0) return options.max;
  if (loss_slope(rows, high).first <= 0) return options.min;

  // Newton's method, which halves the bracket instead whenever it would leave it or fail to shrink.
  double inverse = std::sqrt(low * high);
  double last_move = high - low;
  while (last_move > 1e-12 * inverse) {
    const LossSlope slope = loss_slope(rows, inverse);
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
