// thaw's speed on libtorch code that knows nothing of it.
//
//     { const thaw::FastScope fast;  loss = model->forward(x); }
//     loss.backward();
#pragma once

#include <memory>

#include <thaw/core/api.h>

namespace thaw {

/// While it lives, this thread's products, dropout, GELU, attention, softmax, cross-entropy, batch
/// norm and max pooling run as thaw's, where those are faster: on the CPU, and not for small
/// tensors. Results change by rounding and by dropout's mask alone, and are the same from run to
/// run. Backward may run inside the scope or after it. Scopes nest, and `FastScope(false)` turns an
/// outer one off.
class THAW_API FastScope {
 public:
  [[nodiscard]] explicit FastScope(bool enabled = true);
  ~FastScope();
  FastScope(const FastScope&) = delete;
  FastScope& operator=(const FastScope&) = delete;

  static bool is_active();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace thaw
