// The random state of every rank, as tensors named RANK/default/DEVICE and RANK/streams/NAME/FIELD.
#pragma once

#include <optional>

#include <thaw/random/state.h>
#include <thaw/random/tracker.h>
#include <thaw/train/ranks.h>

namespace thaw::detail {

/// Every rank must call it, and gets the same result. `tracker` may be null.
StateDict gather_random_state(const Ranks& ranks, const RngTracker* tracker);

/// One rank's part of it, checked when it is made so that restoring it cannot fail.
class RankRandomState {
 public:
  RankRandomState(const StateDict& saved, int rank);
  void restore(RngTracker* tracker) const;

 private:
  RngState defaults_;
  StateDict streams_;
};

}  // namespace thaw::detail
