// A parallel loop on libtorch's own threads.
//
// at::parallel_for is a template that runs serially in a file compiled without OpenMP, and an
// OpenMP flag could bring in a second runtime beside libtorch's. This loop needs no flag.
#pragma once

#include <cstdint>

#include <c10/util/FunctionRef.h>

#include <thaw/core/api.h>

namespace thaw::detail {

/// Calls `body(begin, end)` on ranges that together cover [0, count): at most one for each of
/// at::get_num_threads(), and none shorter than `grain` unless it is the only one. The ranges
/// depend on those three numbers alone. Inside another parallel region they run one after another.
///
/// The threads do not inherit grad mode, autocast or other thread-local state, so `body` works on
/// raw pointers and not on tensors. An exception from it is rethrown here.
THAW_API void parallel_for(int64_t count, int64_t grain,
                           c10::function_ref<void(int64_t begin, int64_t end)> body);

}  // namespace thaw::detail
