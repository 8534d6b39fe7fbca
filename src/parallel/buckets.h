// Joining many tensors into a few flat ones on the CPU, because each message costs a round trip.
#pragma once

#include <vector>

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

namespace thaw::detail {

/// Lets `update` change each bucket in place, and writes what changed back to `tensors`. Returns
/// the bytes of all buckets. They depend only on sizes and dtypes, so every rank has the same ones.
/// With `widen`, floats narrower than float32 go as float32.
int64_t update_in_buckets(const std::vector<at::Tensor>& tensors, int64_t bucket_bytes, bool widen,
                          c10::function_ref<void(const at::Tensor& flat)> update);

}  // namespace thaw::detail
