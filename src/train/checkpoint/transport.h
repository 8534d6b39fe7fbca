// What data-parallel training needs of several ranks, beyond what checkpoints do.
//
// Collective calls hang when ranks make different ones. So everything starts with exchange(), which
// is the same call for every purpose, and tensors move only once it has shown that all ranks agree.
#pragma once

#include <atomic>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

#include <thaw/train/ranks.h>

namespace thaw::detail {

class THAW_API Transport {
 public:
  virtual ~Transport() = default;
  static Transport* of(const Ranks& ranks) { return ranks.transport(); }

  /// The `bytes` of every rank. If any came from another `caller`, or has given up, this and every
  /// later exchange is an error on all of them.
  virtual std::vector<std::string> exchange(std::string_view caller, std::string_view bytes) = 0;
  /// See Ranks::give_up.
  virtual std::optional<std::string> give_up(std::string_view cause) = 0;

  /// Runs `moves`, the calls of sum and broadcast that an exchange agreed on. If it throws, the
  /// other ranks can no longer be told, so the whole job is ended.
  virtual void transfer(c10::function_ref<void()> moves) const = 0;
  /// In place, on flat tensors of a device that it takes. sum takes float32 and float64; broadcast
  /// is from rank 0.
  virtual void sum(const at::Tensor& flat) const = 0;
  virtual void broadcast(const at::Tensor& flat) const = 0;
  virtual bool takes(at::Device device) const = 0;

  int rank = 0;
  int size = 1;
  int local_rank = 0;
  int local_size = 1;
  /// Whether another thread may move tensors, while the one that made it makes no call.
  bool serves_any_thread = false;
  /// DataParallel is running a backward pass, to which such a thread should leave the processor.
  std::atomic<bool> is_in_backward = false;
  /// A batch to train on was divided unevenly, and no gradients have been averaged since.
  std::atomic<bool> shared_unevenly = false;
};

/// `weights` divided by their sum. One that is negative or not finite, or a sum of 0, is an error.
std::vector<double> normalize_weights(std::string_view caller, std::vector<double> weights);

}  // namespace thaw::detail
