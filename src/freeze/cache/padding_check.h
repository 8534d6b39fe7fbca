// Finding out whether a forward's result depends on what the stages leave at the padding.
//
// Each such output is given a leaf of its own. The result depends on the padding if the gradient
// of a random mix of its values is not zero there. What is computed from it without a gradient, by
// detach() or a comparison, counts as a result too.
#pragma once

#include <functional>
#include <optional>

#include <thaw/hooks/tensors.h>

#include "compat/op_watcher.h"

namespace thaw::detail {

enum class PaddingUse { unknown, ignored, read };

class PaddingCheck {
 public:
  /// Watches this thread's operators until stop_watching.
  void watch();
  /// While it is set, the operators are the cache's own.
  bool is_paused = false;

  /// Returns a copy of `output` whose gradient is followed. `is_padding` has its shape.
  at::Tensor follow(const at::Tensor& output, at::Tensor is_padding);
  /// A later stage reads `input` where `is_read` is true, and passes no gradient on.
  void note_use(const at::Tensor& input, const at::Tensor& is_read);
  /// Whether the gradient of `tensor` goes to the followed outputs and nowhere else.
  bool explains_gradient(const at::Tensor& tensor) const;
  /// A followed value has reached the result by a way that has no gradient.
  void mark_inconclusive() { is_inconclusive_ = true; }

  /// The outputs that are followed.
  size_t size() const { return leaves_.size(); }
  /// `unknown` if this forward shows nothing, as one through a head of zeros does. Where the
  /// gradient cannot be followed at all, the padding counts as read.
  PaddingUse conclude(const Tensors& results) const;
  /// Calls `on_read` in any later backward pass that has a gradient at the padding.
  void guard(const std::function<void()>& on_read) const;
  void stop_watching() { watcher_.reset(); }

 private:
  Tensors leaves_;
  Tensors paddings_;
  Tensors uses_;
  Tensors use_masks_;
  bool is_inconclusive_ = false;
  Tensors running_inputs_;  // Those of the running operator that are on the graph.
  std::optional<OpWatcher> watcher_;
};

}  // namespace thaw::detail
