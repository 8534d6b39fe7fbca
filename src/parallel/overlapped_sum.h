// Summing gradients over the ranks while the backward pass is still running.
//
// Autograd's threads copy each gradient into its bucket as it arrives, and a thread of our own
// sends the full buckets in an order that the ranks have agreed on. The gradients themselves stay
// as they are until `deliver`. So nothing is lost where the pass fails or does not go as its graph
// foretold.
#pragma once

#include <condition_variable>
#include <exception>
#include <mutex>
#include <vector>

#include "compat/arrivals.h"
#include "compat/tensor.h"
#include "parallel/buckets.h"

namespace thaw::detail {

class OverlappedSum {
 public:
  OverlappedSum(Transport& ranks, std::vector<at::Tensor> parameters, int64_t bucket_bytes);

  /// Whether it can serve again for these. Its memory is worth keeping.
  bool is_for(const std::vector<at::Tensor>& parameters) const;

  struct Pass {
    /// May be undefined.
    at::Tensor loss;
    GradientArrivals& arrivals;
    /// What this rank's gradients are multiplied by. At 0 they are not read.
    double share;
    /// For each parameter, the same on all ranks: a lower one is expected sooner.
    std::vector<size_t> turns;
  };
  /// Runs the backward pass, and sends every bucket even if that fails. Returns what it threw.
  std::exception_ptr run(const Pass& pass);

  /// Whether a gradient has changed since it was sent, as by a backward pass inside this one.
  bool is_stale() const;
  /// Writes the sums into the parameters' gradients, which must be dense. Returns their bytes.
  int64_t deliver();

 private:
  struct Member {
    size_t bucket = 0, slot = 0;
    bool is_sent = false;
    std::optional<WeakTensor> gradient;
    int64_t version = 0;
  };

  void put(size_t parameter);
  void send(const std::vector<size_t>& order);
  std::vector<size_t> order_of_buckets(const std::vector<size_t>& turns) const;

  Transport& ranks_;
  std::vector<at::Tensor> parameters_;
  std::vector<at::Device> devices_;
  std::vector<BucketPlan> plans_;
  std::vector<Bucket> buckets_;

  std::mutex mutex_;  // For the rest.
  std::condition_variable filled_;
  std::vector<Member> members_;
  std::vector<size_t> missing_;  // For each bucket.
  double share_ = 0;
  bool has_ended_ = false;
};

}  // namespace thaw::detail
