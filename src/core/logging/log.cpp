#include <atomic>
#include <memory>
#include <mutex>

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>

#include <thaw/core/log.h>

#include "core/messages.h"

namespace thaw {
namespace {

struct Logging {
  Logging() {
    to_stderr.set_level(spdlog::level::trace);
    to_stderr.set_pattern("[%n] %^%l%$: %v");
  }

  std::atomic<LogLevel> level = LogLevel::info;
  std::recursive_mutex mutex;  // A sink may call thaw, which may log.
  LogSink sink;
  spdlog::logger to_stderr{"thaw", std::make_shared<spdlog::sinks::stderr_color_sink_mt>()};
};

Logging& logging() {
  static auto* const instance = new Logging;  // Never destroyed: static handles log as they end.
  return *instance;
}

}  // namespace

void set_log_level(LogLevel level) { logging().level = level; }

LogLevel log_level() { return logging().level; }

void set_log_sink(LogSink sink) {
  const std::lock_guard lock(logging().mutex);
  logging().sink = std::move(sink);
}

void detail::write_log(LogLevel level, std::string_view message) {
  const std::lock_guard lock(logging().mutex);
  if (const LogSink sink = logging().sink) {
    sink(level, message);
  } else {
    using namespace spdlog::level;
    const auto own = level == LogLevel::debug     ? debug
                     : level == LogLevel::info    ? info
                     : level == LogLevel::warning ? warn
                                                  : err;
    logging().to_stderr.log(own, spdlog::string_view_t(message.data(), message.size()));
  }
}

}  // namespace thaw
