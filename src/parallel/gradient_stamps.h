// Telling whether a backward pass has run since gradients were last averaged.
#pragma once

#include <map>

#include <ATen/core/Tensor.h>

#include "compat/tensor.h"

namespace thaw::detail {

class GradientStamps {
 public:
  void clear() { stamps_.clear(); }

  void add(const at::Tensor& gradient) {
    if (!gradient.defined() || !gradient.has_storage()) return;
    stamps_.insert_or_assign(memory_of(gradient), VersionMark(gradient));
  }

  /// False for one that was added and has since been left alone, or only been set to zero.
  bool is_new(const at::Tensor& gradient) const {
    if (!gradient.defined() || !gradient.has_storage()) return gradient.defined();
    const auto found = stamps_.find(memory_of(gradient));
    // Where that tensor is gone, its memory has been used for another.
    if (found == stamps_.end() || found->second.tensor_is_gone()) return true;
    const int64_t writes = found->second.changes_since();
    return writes > 1 || (writes == 1 && gradient.any().item<bool>());
  }

 private:
  std::map<WeakMemory, VersionMark> stamps_;
};

}  // namespace thaw::detail
