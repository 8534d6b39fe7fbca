// Following, through a forward, which dimension of each tensor holds its features.
//
// A convolution or a batch norm has them second, and a linear layer, an embedding or an RNN has
// them last. A transposition moves them, and any other operator that keeps the rank keeps them.
#pragma once

#include <map>
#include <optional>

#include "compat/op_watcher.h"
#include "compat/tensor.h"

namespace thaw::detail {

/// Watches this thread while it lives.
class FeatureDims {
 public:
  /// Nothing if no operator has shown it.
  std::optional<int64_t> of(const at::Tensor& tensor) const;

 private:
  void before(const Operation& operation);
  void after(const std::vector<c10::IValue>& outputs);

  std::map<WeakTensor, int64_t> dims_;
  /// For the outputs of the running operator: a dimension, and the rank that it holds for, or 0.
  std::optional<std::pair<int64_t, int64_t>> coming_;
  OpWatcher watcher_{std::bind_front(&FeatureDims::before, this),
                     std::bind_front(&FeatureDims::after, this)};
};

}  // namespace thaw::detail
