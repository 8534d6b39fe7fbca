// The error by which thaw refuses a call. libtorch's own exceptions pass through as they are.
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
  Error(std::string_view caller, std::string_view cause, std::string_view advice = {});

  /// The message without the call, and without advice that holds only for that call.
  std::string_view cause() const { return {what() + cause_begin_, cause_size_}; }

 private:
  size_t cause_begin_;
  size_t cause_size_;
};

}  // namespace thaw
