// A value that a stock layer has computed from its input before its hooks could run.
#pragma once

#include <utility>

#include "compat/op_watcher.h"
#include "compat/tensor.h"

namespace thaw::detail {

class ComputedAhead {
 public:
  ComputedAhead(const at::Tensor& input, at::Tensor value)
      : input_(input), version_(version_of(input)), value_(std::move(value)) {}

  /// Once. Undefined unless it is what would be computed from `input` now, and nobody has begun to
  /// watch how.
  at::Tensor take_for(const at::Tensor& input) {
    const bool holds = input_.is(input) && version_of(input) == version_ &&
                       at::GradMode::is_enabled() == has_gradient_ &&
                       OpWatcher::count_made() == watchers_;
    at::Tensor value = std::exchange(value_, {});
    return holds ? value : at::Tensor();
  }

  void drop() { value_.reset(); }

 private:
  WeakTensor input_;
  int64_t version_;
  at::Tensor value_;
  bool has_gradient_ = at::GradMode::is_enabled();
  uint64_t watchers_ = OpWatcher::count_made();
};

}  // namespace thaw::detail
