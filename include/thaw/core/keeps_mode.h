// How one of thaw's modules tells freezing, which cannot include it, to leave its mode alone.
#pragma once

#include <thaw/core/api.h>

namespace thaw::detail {

/// A second base for a module whose output means something else in eval mode.
class THAW_API KeepsMode {
 public:
  virtual ~KeepsMode() = default;
};

}  // namespace thaw::detail
