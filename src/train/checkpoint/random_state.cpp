#include "train/checkpoint/random_state.h"

#include <thaw/random/state.h>
#include <thaw/random/tracker.h>

#include "core/messages.h"
#include "random/stream.h"
#include "train/checkpoint/prefixes.h"

namespace thaw::detail {
namespace {

/// Inside a fork, the default generators hold another stream's state.
RngFork outside_all_forks() { return RngFork(RngStream::default_stream()); }

}  // namespace

StateDict RandomState::state_dict() const {
  const auto fork = outside_all_forks();
  StateDict saved;
  insert_under(saved, "default", RngState::capture().state_dict());
  insert_under(saved, "global", global_rng().state_dict());
  if (tracker_ != nullptr) {
    insert_under(saved, "streams", tracker_->state_dict());
    saved.metadata()[has_tracker_key] = "true";
  }
  return saved;
}

Stateful::Commit RandomState::prepare_load(const StateDict& saved) {
  if (tracker_ != nullptr && !saved.metadata().contains(has_tracker_key)) {
    fail("Checkpointer", "it was saved without an RngTracker.");
  }
  return [defaults = RngState::from_state_dict(take_under(saved, "default")),
          global = global_rng().prepare_load(take_under(saved, "global")),
          streams = tracker_ ? tracker_->prepare_load(take_under(saved, "streams")) : Commit()] {
    const auto fork = outside_all_forks();
    defaults.restore();
    global();
    if (streams) streams();
  };
}

}  // namespace thaw::detail
