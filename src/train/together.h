// Work that can fail on one rank alone, done so that no other rank is left waiting for it.
#pragma once

#include <exception>
#include <string>
#include <string_view>
#include <vector>

#include <c10/util/FunctionRef.h>

#include <thaw/train/ranks.h>

#include "core/messages.h"

namespace thaw::detail {

/// Returns what `work` returned on each rank. If it threw on any, this throws on all.
inline std::vector<std::string> run_together(std::string_view caller, const Ranks& ranks,
                                             c10::function_ref<std::string()> work) {
  constexpr char succeeded = '+';
  constexpr char failed = '!';
  std::string message;
  try {
    message = succeeded + work();
  } catch (const std::exception& error) {
    ranks.all_gather(failed + std::string(error.what()));
    throw;
  }
  auto results = ranks.all_gather(message);
  for (size_t rank = 0; rank < results.size(); ++rank) {
    const char outcome = results[rank][0];
    results[rank].erase(0, 1);
    if (outcome == failed) fail(caller, "rank ", rank, " failed: ", results[rank]);
  }
  return results;
}

}  // namespace thaw::detail
