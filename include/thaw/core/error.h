// The base of everything that thaw throws.
#pragma once

#include <stdexcept>
#include <string_view>

#include <thaw/core/api.h>

namespace thaw {

/// The message starts with the call that failed, then gives the cause:
///
///     thaw::probe: no module matches "encoder.layers.3". Did you mean "encoder.layer.3"?
///
/// A call that throws has changed nothing.
class THAW_API Error : public std::runtime_error {
 public:
  /// `caller` is named without the leading "thaw::".
  Error(std::string_view caller, std::string_view cause);
};

}  // namespace thaw
