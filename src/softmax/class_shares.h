// How much of each class's -log p goes into the loss of a row, in ATen's operations: the a of
// kernels/cross_entropy.h. A label stays an index, and never becomes a row of zeros with a one.
#pragma once

#include <ATen/core/Tensor.h>

namespace thaw::detail {

class ClassShares {
 public:
  /// `log_p` is [..., classes]. `targets` are probabilities like it, or int64 labels [...].
  /// `class_weights` may be undefined. A row in `skipped` [..., 1] gets no share.
  ClassShares(const at::Tensor& log_p, const at::Tensor& targets, const at::Tensor& class_weights,
              double smoothing, const at::Tensor& skipped);

  /// [...]
  at::Tensor losses() const;
  /// Their gradient by the scaled logits: p · Σa - a.
  at::Tensor excess() const;

 private:
  at::Tensor log_p_;
  // A row's shares are `of_label_` at `labels_`, both [..., 1], plus `of_each_`. Either part may be
  // undefined.
  at::Tensor labels_, of_label_, of_each_;
};

}  // namespace thaw::detail
