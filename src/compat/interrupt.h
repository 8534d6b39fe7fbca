// Getting an exception out of the observer, whose callbacks libtorch does not let throw.
#pragma once

#include <exception>
#include <functional>

#include <thaw/core/api.h>

namespace thaw::detail {

/// Runs `body`. An exception given to defer_exception() on this thread meanwhile is thrown by the
/// next operator that `body` calls, or else when it returns.
THAW_API void run_interruptible(const std::function<void()>& body);

/// Outside run_interruptible() nothing would catch the exception in a place that makes sense, so it
/// is logged.
THAW_API void defer_exception(const std::exception_ptr& exception);

}  // namespace thaw::detail
