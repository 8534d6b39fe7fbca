// Work that can fail on one rank alone, done so that no other rank is left waiting for it.
#pragma once

#include <exception>
#include <string>
#include <string_view>

#include <c10/util/FunctionRef.h>

#include <thaw/train/ranks.h>

#include "core/messages.h"

namespace thaw::detail {

/// If `work` throws on any rank, this throws on all.
inline void run_on_all_ranks(std::string_view caller, const Ranks& ranks,
                             c10::function_ref<void()> work) {
  try {
    work();
  } catch (const std::exception& error) {
    ranks.all_gather(concat("rank ", ranks.rank(), " failed: ", error.what()));
    throw;
  }
  for (const auto& failure : ranks.all_gather("")) {
    if (!failure.empty()) fail(caller, failure);
  }
}

/// Every rank gets the result, or an error.
inline std::string run_on_first_rank(std::string_view caller, const Ranks& ranks,
                                     c10::function_ref<std::string()> work) {
  std::string result;
  run_on_all_ranks(caller, ranks, [&] {
    if (ranks.rank() == 0) result = work();
  });
  return ranks.all_gather(result).front();
}

}  // namespace thaw::detail
