// What the ranks tell each other before any tensor moves. Each check is an error on all or on none.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "parallel/model_tensors.h"
#include "train/checkpoint/transport.h"

namespace thaw::detail {

/// Unless all have the same `text`, it names the first line that differs.
void check_same(std::string_view caller, Transport& ranks, std::string_view what,
                const std::string& text);

/// What a rank brings to a step.
struct StepReport {
  static constexpr char frozen = '-';
  static constexpr char unused = 'u';
  static constexpr char used = 'g';

  /// Marks the parameters that have a gradient, or are among the positions `arriving`.
  static StepReport of(const ModelTensors& tensors, std::optional<double> weight,
                       std::vector<size_t> arriving = {});
  void add_scales(const ModelTensors& tensors);

  uint64_t model = 0;
  double weight = 0;
  bool gave_weight = false;
  bool lacks_weight = false;  ///< After an uneven share.
  std::string parameters;     ///< One of those marks for each.
  /// Before a backward pass: the parameters that it will reach, in its order.
  std::vector<size_t> arriving;
  bool is_on_cpu = true;

  // The rest is for after the pass.
  std::string failure;
  bool ran_backward = false;
  bool lacks_loss = false;  ///< It gave `backward` an undefined one.
  /// What it has sent during the pass is no longer its gradients.
  bool is_stale = false;
  std::vector<size_t> live_buffers;
  /// By position, for the gradients that a GradScaler has scaled: the factor, and its `updates`.
  std::map<size_t, std::pair<float, int64_t>> scales;
  bool has_unscaled = false;
};

class StepReports {
 public:
  /// Checks that the ranks have one model and one frozen set, and that their weights make a mean.
  /// `ranks` is null for one process.
  StepReports(std::string_view caller, Transport* ranks, const ModelTensors& tensors,
              StepReport own);

  const std::vector<StepReport>& all() const { return reports_; }
  /// This rank's part of the mean.
  double share() const { return shares_[rank_]; }
  bool is_used_here(size_t parameter) const;
  bool is_used_anywhere(size_t parameter) const;

  void check_ran_backward() const;
  /// An average has the loss scale of its parts, also on a rank that ran no backward pass.
  void agree_on_scales() const;

 private:
  void check_same_frozen_set() const;

  std::string_view caller_;
  const ModelTensors& tensors_;
  size_t rank_;
  std::vector<StepReport> reports_;
  std::vector<double> shares_;
};

}  // namespace thaw::detail
