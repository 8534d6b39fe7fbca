// What a cross-entropy is measured against, checked and flattened to rows.
#pragma once

#include <string_view>

#include <ATen/core/Tensor.h>
#include <torch/csrc/autograd/custom_function.h>

#include <thaw/softmax/cross_entropy.h>

namespace thaw::detail {

struct Objective {
  /// `inputs` is [..., any width], and gives the rows and the device.
  static Objective check(std::string_view caller, const at::Tensor& inputs, int64_t classes,
                         const at::Tensor& targets, const CrossEntropyOptions& options);

  /// Keeps this and `others` for a Function's backward, where `restore` returns them.
  void save(torch::autograd::AutogradContext* context, std::vector<at::Tensor> others) const;
  static std::pair<Objective, std::vector<at::Tensor>> restore(
      torch::autograd::AutogradContext* context);

  bool soft() const { return targets.is_floating_point(); }

  /// The loss that was asked for, from one for each row of `inputs`.
  at::Tensor reduce(const at::Tensor& losses, const at::Tensor& inputs) const;

  at::Tensor targets;        ///< int64 labels [rows], or probabilities [rows, classes]
  at::Tensor class_weights;  ///< may be undefined
  at::Tensor temperature;    ///< see checked_temperature
  int64_t ignore_index = 0;
  double smoothing = 0;
  std::optional<double> factor;  ///< what the sum is multiplied by, unless it is unreduced
};

}  // namespace thaw::detail
