// Telling whether a backward pass has run since gradients were last averaged.
#pragma once

#include <map>

#include <ATen/core/Tensor.h>

namespace thaw::detail {

class GradientStamps {
 public:
  void clear() { stamps_.clear(); }

  void add(const at::Tensor& gradient) {
    if (!gradient.defined() || !gradient.has_storage()) return;
    stamps_[gradient.storage().getWeakStorageImpl()] = {
        gradient.unsafeGetTensorImpl()->version_counter(), gradient._version()};
  }

  /// False for one that was added and has since been left alone, or only been set to zero.
  bool is_new(const at::Tensor& gradient) const {
    if (!gradient.defined() || !gradient.has_storage()) return gradient.defined();
    const auto found = stamps_.find(gradient.storage().getWeakStorageImpl());
    // Where no tensor shares the counter any more, the memory has been used for another.
    if (found == stamps_.end() || found->second.counter.unique()) return true;
    const int64_t writes = found->second.counter.current_version() - found->second.version;
    return writes > 1 || (writes == 1 && gradient.any().item<bool>());
  }

 private:
  struct Stamp {
    c10::VariableVersion counter;
    int64_t version = 0;
  };

  std::map<c10::weak_intrusive_ptr<c10::StorageImpl>, Stamp> stamps_;
};

}  // namespace thaw::detail
