// A rank's generators and streams as a part of a checkpoint: default/DEVICE, global/NAME/FIELD for
// those of global_rng(), and streams/NAME/FIELD for those of the run's own tracker.
#pragma once

#include <thaw/core/stateful.h>

namespace thaw::detail {

/// The text that says that the run had a tracker, which may have had no streams.
inline constexpr auto has_tracker_key = "has_tracker";

class RandomState final : public Stateful {
 public:
  /// `tracker` may be null.
  explicit RandomState(Stateful* tracker) : tracker_(tracker) {}

  StateDict state_dict() const override;
  Commit prepare_load(const StateDict& saved) override;
  bool is_per_rank() const override { return true; }

 private:
  Stateful* tracker_;
};

}  // namespace thaw::detail
