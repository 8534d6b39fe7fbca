#include <cmath>
#include <numbers>

#include <thaw/softmax/temperature.h>

#include "core/messages.h"
#include "softmax/checks.h"

namespace thaw {

double annealed_temperature(int64_t step, const AnnealOptions& options) {
  constexpr std::string_view caller = "annealed_temperature";
  detail::check_temperature(caller, options.start);
  detail::check_temperature(caller, options.end);
  if (options.steps < 1)
    detail::fail(caller, "steps is ", options.steps, ". It must be at least 1.");
  if (step < 0) detail::fail(caller, "the step is ", step, ". It must not be negative.");
  if (step >= options.steps) return options.end;

  double progress = static_cast<double>(step) / static_cast<double>(options.steps);
  if (options.curve == AnnealCurve::exponential) {
    return options.start * std::pow(options.end / options.start, progress);
  }
  if (options.curve == AnnealCurve::cosine) {
    progress = (1 - std::cos(std::numbers::pi * progress)) / 2;
  }
  return std::lerp(options.start, options.end, progress);
}

}  // namespace thaw
