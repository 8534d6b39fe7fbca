// Which calls of libtorch's operators a FastScope takes, and what it runs in their place.
//
// A route gives the operator's own dtype, shape and strides. The choice depends on shapes and
// values, never on a timing. Whatever thaw would answer otherwise than libtorch, such as a row of
// only -inf or an argument that is an error, is left to libtorch.
#pragma once

#include "compat/interceptor.h"

namespace thaw::detail {

struct FastRoute {
  bool (*takes)(ArgumentsRef arguments);
  /// An undefined result leaves the call to libtorch after all.
  at::Tensor (*run)(ArgumentsRef arguments);
};

/// Null if the operator has none.
const FastRoute* find_fast_route(Operator op);
extern const FastRoute max_pool_route, batch_norm_route;

/// A contiguous float32 tensor of at least so many values, which thaw's kernels may read.
bool is_large_float(const c10::IValue& value, int64_t least);

/// What `takes` is for a product of `x` with a matrix.
bool is_large_product(const at::Tensor& x, int64_t columns);

}  // namespace thaw::detail
