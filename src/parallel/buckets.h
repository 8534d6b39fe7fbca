// Joining many tensors into a few flat ones, because each message costs a round trip.
#pragma once

#include <optional>
#include <vector>

#include <ATen/core/Tensor.h>
#include <c10/core/Event.h>

#include "train/checkpoint/transport.h"

namespace thaw::detail {

/// The tensors of one message. It depends only on sizes and dtypes, so every rank has the same.
struct BucketPlan {
  bool operator==(const BucketPlan&) const = default;

  at::ScalarType dtype;
  std::vector<size_t> members;  ///< Positions in the list that was planned.
  int64_t bytes = 0;
};

/// From the last tensor to the first, as backward mostly goes. With `widen`, floats narrower than
/// float32 go as float32.
std::vector<BucketPlan> plan_buckets(const std::vector<at::Tensor>& tensors, int64_t bucket_bytes,
                                     bool widen);

/// The memory of one message, on the device of its first tensor. If MPI does not take that, it
/// travels through pinned memory.
class Bucket {
 public:
  /// `flat` is the memory to use, if it is defined.
  Bucket(const Transport& ranks, const BucketPlan& plan, const std::vector<at::Tensor>& tensors,
         at::Tensor flat = {});

  /// The place of a member, in its shape.
  const at::Tensor& slot(size_t member) const { return slots_[member]; }
  /// Puts `factor` times `values` there, which may be undefined for zeros.
  void fill(size_t member, const at::Tensor& values, double factor);
  /// Readies the message. It does not wait for a device.
  void seal();
  /// For the transport, on any thread. It waits for what `seal` has asked of the device.
  const at::Tensor& message() const;
  /// Brings the message back into the slots.
  void open();

 private:
  at::Tensor flat_, message_;
  std::vector<at::Tensor> slots_;
  std::vector<c10::Stream> filling_;  // Those that `fill` has used.
  std::optional<c10::Event> sealed_;
};

/// Replaces each with the sum over the ranks of `share` times it. These return the bytes exchanged.
int64_t sum_tensors(const Transport& ranks, const std::vector<at::Tensor>& tensors, double share,
                    int64_t bucket_bytes);
/// The same for matrices, without the rows that are zero on every rank.
int64_t sum_rows_in_use(const Transport& ranks, const std::vector<at::Tensor>& tables, double share,
                        int64_t bucket_bytes);
/// From rank 0.
int64_t broadcast_tensors(const Transport& ranks, const std::vector<at::Tensor>& tensors,
                          int64_t bucket_bytes);

}  // namespace thaw::detail
