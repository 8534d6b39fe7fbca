// Running a forward a second time, as activation recomputation does.
#pragma once

#include <thaw/core/api.h>

namespace thaw::detail {

/// While one lives on this thread, only hooks that can replace values run. Probes, gradient hooks
/// and hooks that only look have already seen this forward.
class THAW_API ReplayScope {
 public:
  [[nodiscard]] ReplayScope();
  ~ReplayScope();
  ReplayScope(const ReplayScope&) = delete;
  ReplayScope& operator=(const ReplayScope&) = delete;

 private:
  bool previous_;
};

THAW_API bool is_replaying();

/// Set on this thread by the frozen cache when it stands in for a module. A replay comes after the
/// cache has left, so whoever means to replay clears this first and looks at it afterwards.
THAW_API bool& stage_was_cached();

/// Whether this thread is inside a hook that a replay would leave out. Tensors that autograd saves
/// there must really be kept, since the replay will not make them again.
THAW_API bool is_looking();

}  // namespace thaw::detail
