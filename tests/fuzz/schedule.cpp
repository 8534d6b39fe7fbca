// The target for freezing schedules in JSON.
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>

#include <thaw/core/error.h>
#include <thaw/freeze/freezer.h>

#include "fuzz/targets.h"

namespace thaw::fuzz {
namespace {

/// A file's numbers meet arithmetic only once there are layers to count.
bool apply_to_model(const FreezeSchedule& parsed) try {
  static const torch::nn::Sequential model({{"a", torch::nn::Linear(1, 1)},
                                            {"b", torch::nn::Linear(1, 1)},
                                            {"c", torch::nn::Linear(1, 1)}});
  Freezer freezer(model, parsed);
  for (const int64_t step : {int64_t{0}, int64_t{150}, never - 1}) freezer.apply(step);
  return !freezer.table().empty();
} catch (const Error&) {
  return false;
}

bool run_schedule(std::string_view bytes) {
  FreezeSchedule parsed;
  try {
    parsed = FreezeSchedule::from_json(bytes);
  } catch (const Error&) {
    return false;
  }
  const std::string written = parsed.to_json();
  require(FreezeSchedule::from_json(written).to_json() == written,
          "a schedule reads back as it was written");
  return apply_to_model(parsed);
}

std::vector<std::string> schedule_seeds() {
  return {
      FreezeSchedule::unfreeze_at({{"a, b.bias", 100}, {"**.weight, !a", never}}).to_json(),
      FreezeSchedule::unfreeze_at({{"c", {{100, 200}, {500, never}}}}).to_json(),
      FreezeSchedule::top_down("a, b, c", {.every = 50, .start = 10, .group_size = 2}).to_json(),
      FreezeSchedule::bottom_up("*", {.every = never / 4}).to_json(),
      FreezeSchedule::on_plateau({"c", "b*"}, {.patience = 2, .min_delta = 0.01}).to_json(),
      "\xEF\xBB\xBF{// Late\r\n\"rules\": [{\"select\": \"*\", /* ! */ \"unfreeze_at\": 1e3},],}"};
}

}  // namespace

const Target schedule{run_schedule, schedule_seeds};

}  // namespace thaw::fuzz
