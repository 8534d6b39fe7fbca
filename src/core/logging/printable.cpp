// Beside the logger, since these use spdlog's fmt and so must not see libtorch's.
#include <spdlog/fmt/fmt.h>

#include "core/messages.h"

namespace thaw::detail {

std::string printable(std::string_view text, std::string_view kept) {
  const std::string plain = "\"\\" + std::string(kept);  // fmt would escape these too.
  std::string result;
  while (!text.empty()) {
    const std::string_view run = text.substr(0, text.find_first_of(plain));
    const std::string quoted = fmt::format("{:?}", run);
    result.append(quoted, 1, quoted.size() - 2).append(text.substr(run.size(), 1));
    text.remove_prefix(std::min(run.size() + 1, text.size()));
  }
  return result;
}

std::string with_commas(int64_t number) {
  const auto bits = static_cast<uint64_t>(number);  // Older versions of fmt group no negative one.
  return fmt::format("{}{}", number < 0 ? "-" : "", fmt::group_digits(number < 0 ? -bits : bits));
}

}  // namespace thaw::detail
