#include "autofreeze/policy.h"

#include <algorithm>
#include <cmath>

#include "core/messages.h"

namespace thaw::detail {
namespace {

// The progress at each look. An early one loses little by thawing, and a late one knows more.
// Before the first, the loss tells more of the new head than of the features.
constexpr double look_progress[] = {0.2, 0.4, 0.7};
// Fewer steps say more about their batches than about the model.
constexpr int64_t shortest_look = 8;
// Everything thaws if the loss has come less than this part of the way to its limit, in logarithms.
constexpr double hopeless_pace = 0.8;
constexpr double highest_catch_up = 2;
// The rates of a longer run are sampled.
constexpr int64_t most_rate_samples = 4096;

void check_auto_options(const AutoFreezeOptions& options) {
  const auto check = [](const char* name, double value, bool is_valid, const char* rule) {
    if (is_valid && std::isfinite(value)) return;
    fail("AutoFreezer", name, " is ", value, ", but must be ", rule, ".");
  };
  if (options.rates.total_steps == never || options.rates.total_steps < 1) {
    fail("AutoFreezer", "rates.total_steps must be the length of the run. For rates that do not ",
         "fall, set final_factor to 1.");
  }
  check("baseline_loss", options.baseline_loss, options.baseline_loss > 0,
        "the positive loss of a model that ignores its input, such as label_entropy(labels)");
  check("start_share", options.start_share, options.start_share > 0 && options.start_share <= 1,
        "above 0 and at most 1");
  check("tolerance", options.tolerance, options.tolerance > 0, "positive and finite");
  check("rate_boost", options.rate_boost, options.rate_boost > 0, "positive and finite");
  check("rest_share", options.rest_share, options.rest_share >= 0 && options.rest_share <= 0.25,
        "from 0 to 0.25");
}

}  // namespace

ThawPolicy::ThawPolicy(const AutoFreezeOptions& options, int64_t layers)
    : options_(options), layers_(layers) {
  check_auto_options(options);
  const int64_t share = std::llround(options.start_share * static_cast<double>(layers));
  first_layers_ = std::min(std::max<int64_t>(share, 1), layers);

  const int64_t steps = options.rates.total_steps;
  stride_ = (steps - 1) / most_rate_samples + 1;
  sums_.push_back(0);
  for (int64_t sample = 0; sample <= (steps - 1) / stride_; ++sample) {
    sums_.push_back(sums_.back() + options.rates.factor(sample * stride_));
  }
  if (options.rest_share > 0) rest_step_ = step_at(1 - options.rest_share);

  const int64_t shortest = std::clamp<int64_t>(steps / 8, 1, shortest_look);
  for (const double progress : look_progress) {
    const int64_t previous = looks_.empty() ? 0 : looks_.back().end;
    const int64_t end = step_at(progress);
    if (end - previous < shortest && !looks_.empty()) continue;
    const int64_t at = std::max(end, shortest);
    if (at >= std::min(rest_step_, steps)) break;
    looks_.push_back({std::max(previous, at - std::max(shortest, at / 4)), at});
  }
}

double ThawPolicy::progress(int64_t step) const {
  if (step >= options_.rates.total_steps || sums_.back() == 0) return 1;
  const double within = static_cast<double>(step % stride_) / static_cast<double>(stride_);
  return std::lerp(sums_[step / stride_], sums_[step / stride_ + 1], within) / sums_.back();
}

int64_t ThawPolicy::step_at(double progress) const {
  const int64_t sample = std::ranges::lower_bound(sums_, progress * sums_.back()) - sums_.begin();
  return sample + 1 < std::ssize(sums_) ? sample * stride_ : options_.rates.total_steps;
}

bool ThawPolicy::heeds_validation(int64_t step) const {
  return !looks_.empty() && step >= looks_.front().end && step <= looks_.back().end;
}

// On tasks that frozen features suit, the loss falls about as 1 / progress.
double ThawPolicy::limit(int64_t step) const {
  return options_.baseline_loss * options_.tolerance / std::max(progress(step), look_progress[0]);
}

int64_t ThawPolicy::layers_for(double loss, int64_t step) const {
  if (loss <= limit(step)) return first_layers_;
  if (loss >= options_.baseline_loss) return layers_;
  const double pace =
      std::log(loss / options_.baseline_loss) / std::log(limit(step) / options_.baseline_loss);
  const double need = std::min((1 - pace) / (1 - hopeless_pace), 1.0);
  return first_layers_ +
         std::llround(std::ceil(need * static_cast<double>(layers_ - first_layers_)));
}

// A power of the number of layers, from rate_boost for the first ones to 1 for all.
double ThawPolicy::boost(int64_t training) const {
  if (training == layers_) return 1;
  const auto span = [&](int64_t count) {
    return std::log(static_cast<double>(layers_) / static_cast<double>(count));
  };
  return std::pow(options_.rate_boost, span(training) / span(first_layers_));
}

double ThawPolicy::catch_up(int64_t step) const {
  const double left = progress(rest_step_) - progress(step + options_.rates.thaw_warmup_steps / 2);
  return 1 / std::max(left, 1 / highest_catch_up);
}

}  // namespace thaw::detail
