// Building the text of errors and log lines. Includes no libtorch.
#pragma once

#include <cstdint>
#include <filesystem>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include <thaw/core/error.h>
#include <thaw/core/log.h>

namespace thaw::detail {

/// With escapes for what a terminal would act on or hide, and for bytes that are not UTF-8. The
/// characters of `kept` stay as they are.
THAW_API std::string printable(std::string_view text, std::string_view kept = {});

/// Everything streamed into one string. A path is quoted and printable.
template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  [[maybe_unused]] const auto append = [&]<class Part>(const Part& part) {
    if constexpr (std::is_same_v<Part, std::filesystem::path>) {
      text << '"' << printable(part.native()) << '"';
    } else {
      text << part;
    }
  };
  (append(parts), ...);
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
  if (level >= log_level()) write_log(level, printable(detail::concat(parts...), "\n"));
}

/// In double quotes, printable, and cut if it is very long.
THAW_API std::string quote(std::string_view text);

/// `"a", "b" and 3 more`, or `none`.
THAW_API std::string quote_list(const std::vector<std::string>& names, size_t limit = 8);

/// A sentence to append to an error, with its leading space: the nearest candidates if any is
/// near, else the first few. Empty if there are no candidates.
THAW_API std::string suggest(std::string_view name, const std::vector<std::string>& candidates);

/// 1234567 as "1,234,567".
THAW_API std::string with_commas(int64_t number);

}  // namespace thaw::detail
