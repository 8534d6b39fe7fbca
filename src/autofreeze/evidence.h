// All that an AutoFreezer has seen and decided, which is all that it saves.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <thaw/autofreeze/auto_freezer.h>

namespace thaw::detail {

/// A weighted mean of scalars that stay on their device until many have come, or it is asked for.
class LossMean {
 public:
  /// A loss that is not finite counts as `fallback`.
  explicit LossMean(double fallback, double sum = 0, double weight = 0)
      : fallback_(fallback), sum_(sum), weight_(weight) {}

  void add(const at::Tensor& loss, double weight);

  /// With the same bits whenever the values are read, so that saving changes no decision.
  double sum() const;
  double weight() const { return weight_; }

 private:
  double fallback_;
  double sum_;
  double weight_;
  std::vector<std::pair<at::Tensor, double>> unread_;
};

struct Evidence {
  /// `plan` stands for the options, and must be the same when the text is loaded.
  std::string save(std::string_view plan) const;
  /// Checks all that can be checked without the policy.
  static Evidence load(std::string_view caller, std::string_view text, std::string_view plan,
                       double baseline_loss);

  /// The training losses for the next look.
  LossMean losses;
  std::vector<FreezeDecision> decisions;
  int64_t looks_done = 0;
  /// The step that was last applied.
  std::optional<int64_t> step;
  /// A later validation loss may rise from overconfidence, which no thaw would cure.
  std::optional<double> best_validation;
};

}  // namespace thaw::detail
