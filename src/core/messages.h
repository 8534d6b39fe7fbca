// Building the text of errors and log lines. Includes no libtorch.
#pragma once

#include <cstdint>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include <thaw/core/error.h>
#include <thaw/core/log.h>

namespace thaw::detail {

/// Everything streamed into one string.
template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

/// Throws an Error: fail("probe", "no module matches ", quote(name)).
template <class... Parts>
[[noreturn]] void fail(std::string_view caller, const Parts&... parts) {
  throw Error(caller, detail::concat(parts...));
}

THAW_API void write_log(LogLevel level, std::string_view message);

template <class... Parts>
void log(LogLevel level, const Parts&... parts) {
  if (level >= log_level()) write_log(level, detail::concat(parts...));
}

/// In double quotes, with control characters escaped and very long text cut.
THAW_API std::string quote(std::string_view text);

/// `"a", "b" and 3 more`, or `none`.
THAW_API std::string quote_list(const std::vector<std::string>& names, size_t limit = 8);

/// A sentence to append to an error, with its leading space: the nearest candidates if any is
/// near, else the first few. Empty if there are no candidates.
THAW_API std::string suggest(std::string_view name, const std::vector<std::string>& candidates);

/// 1234567 as "1,234,567".
THAW_API std::string with_commas(int64_t number);

}  // namespace thaw::detail
