// Joining many tensors into a few flat ones on the CPU, because each message costs a round trip.
#pragma once

#include <vector>

#include <ATen/core/Tensor.h>

#include "train/checkpoint/transport.h"

namespace thaw::detail {

struct Gradient {
  at::Tensor values;
  bool of_table = false;  ///< Most of its rows may be zero, as an embedding's are.
};

/// Replaces each with the sum over the ranks of `share` times it, without sending the rows of a
/// table that no rank used. Returns the bytes exchanged.
int64_t sum_gradients(const Transport& ranks, const std::vector<Gradient>& gradients, double share,
                      int64_t bucket_bytes);

/// From rank 0. Returns the bytes exchanged.
int64_t broadcast_tensors(const Transport& ranks, const std::vector<at::Tensor>& tensors,
                          int64_t bucket_bytes);

}  // namespace thaw::detail
