// Losses on softmax(logits / T). The classes are the last dimension.
//
// Targets are integer labels of shape [...], or floating-point probabilities of shape
// [..., classes]. A loss is float64 for float64 inputs and otherwise float32. Derivatives of every
// order work. These functions may be called from any thread.
#pragma once

#include <cstdint>
#include <optional>

#include <ATen/core/Tensor.h>

#include <thaw/core/api.h>
#include <thaw/softmax/temperature.h>

namespace thaw {

enum class Reduction {
  /// The sum over the total class weight of the labels that are not ignored, or over the number of
  /// rows for probabilities. With nothing to average it is 0, where PyTorch gives NaN.
  mean,
  sum,
  none,  ///< one loss for each row, of shape [...]
};

struct CrossEntropyOptions {
  Temperature temperature = 1.0;
  Reduction reduction = Reduction::mean;
  int64_t ignore_index = -100;    ///< rows with this label have no loss and no gradient
  at::Tensor class_weights = {};  ///< [classes]; they get no gradient
  /// From 0 to 1: the share of each target that is spread over the classes whose logit is not -inf.
  double label_smoothing = 0.0;
  /// Replaces the mean's own denominator. Give each micro-batch the total of the whole batch, and
  /// their gradients add up to those of the batch.
  std::optional<double> denominator = {};
};

/// A row whose logits are all -inf has no loss and no gradient.
THAW_API at::Tensor cross_entropy(const at::Tensor& logits, const at::Tensor& targets,
                                  const CrossEntropyOptions& options = {});

/// cross_entropy(linear(x, weight, bias), targets), a few rows at a time, so that the logits never
/// exist all at once. `x` is [..., in], `weight` is [classes, in], and `bias` may be undefined.
///
/// A mean or a sum that can be differentiated computes its gradients now, while the logits are at
/// hand, so evaluate under torch::NoGradGuard.
THAW_API at::Tensor linear_cross_entropy(const at::Tensor& x, const at::Tensor& weight,
                                         const at::Tensor& bias, const at::Tensor& targets,
                                         const CrossEntropyOptions& options = {});

struct DistillationOptions {
  Temperature temperature = 1.0;
  Reduction reduction = Reduction::mean;  ///< a mean is over the rows that count
  at::Tensor mask = {};  ///< bool or integer, of shape [...]: rows count where it is not 0
  std::optional<double> denominator = {};  ///< as for cross_entropy
};

/// T^2 * KL(softmax(teacher / T) || softmax(student / T)). The factor keeps the size of the
/// gradient about the same at every temperature. The teacher gets no gradient.
THAW_API at::Tensor distillation_loss(const at::Tensor& student_logits,
                                      const at::Tensor& teacher_logits,
                                      const DistillationOptions& options = {});

/// The logits `linear(x, weight, bias)`, before they are computed.
struct LinearLogits {
  at::Tensor x;          ///< [..., in]: a model's last hidden states
  at::Tensor weight;     ///< [classes, in]
  at::Tensor bias = {};  ///< [classes], or undefined
};

/// distillation_loss of two linear heads, a few rows at a time, so that neither's logits exist all
/// at once. The models share their rows and classes, and may differ in width, dtype and device.
///
/// As with linear_cross_entropy, a mean or a sum that can be differentiated computes its gradients
/// now, so evaluate under torch::NoGradGuard.
THAW_API at::Tensor linear_distillation_loss(const LinearLogits& student,
                                             const LinearLogits& teacher,
                                             const DistillationOptions& options = {});

}  // namespace thaw
