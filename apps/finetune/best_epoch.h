// Keeping the weights of the best epoch, and stopping when no better one comes.
#pragma once

#include <thaw/core/stateful.h>

#include "arguments.h"
#include "model/model.h"
#include "report/results.h"

namespace finetune {

/// The one with the best first metric, and of equals the one with the lowest loss. Null for none.
const Validation* best_validation(const History& history);

/// Whether `patience` validations in a row have failed to beat the best.
bool has_stalled(const History& history, std::optional<int64_t> patience);

/// A copy, on the CPU, of the weights that can change. It is saved with each checkpoint.
class BestEpoch final : public thaw::Stateful {
 public:
  /// Make it before anything is frozen for a while.
  explicit BestEpoch(const Model& model);

  /// Call it after each validation.
  void consider(const History& history);
  /// Gives the model the best weights.
  void restore() const;

  thaw::StateDict state_dict() const override { return best_; }
  Commit prepare_load(const thaw::StateDict& saved) override;

 private:
  thaw::StateDict live_, best_;
};

}  // namespace finetune
