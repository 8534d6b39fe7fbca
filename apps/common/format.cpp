#include "format.h"

#include <cmath>

#include <spdlog/fmt/fmt.h>

namespace finetune {

std::string fixed(double value, int decimals) { return fmt::format("{:.{}f}", value, decimals); }

std::string percent(double share, int decimals) { return fixed(100 * share, decimals) + "%"; }

std::string grouped(int64_t count) { return fmt::format("{}", fmt::group_digits(count)); }

std::string counted(int64_t count, const std::string& noun) {
  return grouped(count) + " " + noun + (count == 1 ? "" : "s");
}

std::string duration(double seconds) {
  const int64_t whole = std::llround(seconds);
  if (whole < 60) return fmt::format("{} s", whole);
  if (whole < 3600) return fmt::format("{} min {:02} s", whole / 60, whole % 60);
  return fmt::format("{} h {:02} min", whole / 3600, whole / 60 % 60);
}

}  // namespace finetune
