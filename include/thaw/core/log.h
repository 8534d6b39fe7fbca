// What thaw reports as it works: thaws, checkpoints passed over, and the like.
//
// thaw has a logger of its own, which writes to stderr. It never touches the program's default
// logger. These functions may be called from any thread.
#pragma once

#include <functional>
#include <string_view>

#include <thaw/core/api.h>

namespace thaw {

enum class LogLevel { debug, info, warning, error, off };

using LogSink = std::function<void(LogLevel level, std::string_view message)>;

/// Drops messages below `level`. The default is info.
THAW_API void set_log_level(LogLevel level);
THAW_API LogLevel log_level();

/// Sends messages to `sink`, one call at a time. An empty sink means stderr again.
THAW_API void set_log_sink(LogSink sink);

}  // namespace thaw
