// Reading this thread's autocast settings, and entering them again later or on another thread.
#pragma once

#include <optional>
#include <vector>

#include <c10/core/DeviceType.h>
#include <c10/core/ScalarType.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <thaw/core/api.h>

namespace thaw::detail {

/// The dtype that products on `device` are cast to, or nothing while autocast is off there.
THAW_API std::optional<c10::ScalarType> autocast_dtype(c10::DeviceType device);

/// Turns autocast off for all devices, and leaves its settings and its cache alone.
class NoAutocastScope {
  c10::impl::ExcludeDispatchKeyGuard guard_{c10::autocast_dispatch_keyset};
};

/// The settings of every device type.
struct THAW_API AutocastState {
  struct Setting {
    c10::DeviceType device;
    bool enabled;
    c10::ScalarType dtype;
    bool operator==(const Setting&) const = default;
  };

  static AutocastState capture();
  bool operator==(const AutocastState&) const = default;

  std::vector<Setting> settings;
  bool caches_weights = true;
};

/// Puts a captured state in force until the scope ends, also where that turns autocast off.
class THAW_API AutocastStateScope {
 public:
  [[nodiscard]] explicit AutocastStateScope(const AutocastState& state);
  ~AutocastStateScope();
  AutocastStateScope(const AutocastStateScope&) = delete;
  AutocastStateScope& operator=(const AutocastStateScope&) = delete;

 private:
  AutocastState previous_;
};

}  // namespace thaw::detail
