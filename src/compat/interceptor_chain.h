// What the interceptor's kernels share: finding the stage that wants a call, and running it.
#pragma once

#include <array>
#include <atomic>

#include <torch/library.h>

#include "compat/interceptor.h"

namespace thaw::detail {

inline constexpr size_t stage_count = static_cast<size_t>(InterceptorStage::Place::end);
inline constexpr c10::DispatchKeySet keys_below(c10::DispatchKeySet::FULL_AFTER, interceptor_key);

inline std::array<std::atomic<const InterceptorStage*>, stage_count> installed_stages;
inline thread_local bool thread_is_fast = false;

/// The first place from `from` on whose stage `accepts` holds for, or else stage_count.
template <class Accepts>
size_t find_stage(size_t from, const Accepts& accepts) {
  for (; from < stage_count; ++from) {
    const InterceptorStage* stage = installed_stages[from].load(std::memory_order_acquire);
    const bool is_fast = from == static_cast<size_t>(InterceptorStage::Place::fast);
    if (stage != nullptr && (!is_fast || thread_is_fast) && accepts(*stage)) break;
  }
  return from;
}

/// From the stage at `place`, or from the first one from `from` on that wants the call.
Results run_stage(size_t place, Operator op, Arguments arguments, const RestOfChain& libtorch);
Results run_chain(size_t from, Operator op, Arguments arguments, const RestOfChain& libtorch);

void register_products(torch::Library& aten);

}  // namespace thaw::detail
