// What a cross-entropy is measured against, checked and flattened to rows.
#pragma once

#include <string_view>

#include <ATen/core/Tensor.h>

#include <thaw/softmax/cross_entropy.h>

#include "compat/node.h"
#include "softmax/checks.h"

namespace thaw::detail {

struct Objective {
  /// `inputs` is [..., any width], and gives the rows and the device.
  static Objective check(std::string_view caller, const at::Tensor& inputs, int64_t classes,
                         const at::Tensor& targets, const CrossEntropyOptions& options);

  /// For a backward to hold. Its node saves `targets`, `class_weights` and `temperature.learnt`
  /// ahead of other tensors, and `restored` takes them from there.
  Objective without_tensors() const;
  Objective restored(const BackwardContext& context) const;
  static constexpr size_t saved_tensors = 3;

  bool soft() const { return targets.is_floating_point(); }

  /// The rows that are not known to be ignored, in order.
  at::Tensor counted_rows() const;

  /// From the loss of each row: their mean or sum, or else themselves.
  at::Tensor reduce(const at::Tensor& losses) const;
  /// What `reduce` returned, over `divisor`, and unreduced in the shape of the rows of `inputs`.
  at::Tensor shaped(const at::Tensor& loss, const at::Tensor& inputs) const;

  at::Tensor targets;        ///< int64 labels [rows], or probabilities [rows, classes]
  at::Tensor class_weights;  ///< may be undefined
  CheckedTemperature temperature;
  int64_t ignore_index = 0;
  int64_t ignored_rows = 0;  ///< as far as the host knows
  double smoothing = 0;
  std::optional<double> factor;  ///< what the sum is multiplied by, unless it is unreduced
  at::Tensor divisor;            ///< defined for a mean whose count only the device knows
};

}  // namespace thaw::detail
