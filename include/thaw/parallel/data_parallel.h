// Training one model on several ranks, each with its share of every batch:
//
//     const auto rows = world.share(sampler.batch(step, batch_size));
//     parallel.backward(rows.empty() ? torch::Tensor() : mean_loss(rows), rows.size());
//     optimizer.step();
//
// It leaves no hook on the model and fixes no set of parameters: each step sends what is trainable
// then. The World and the model must outlive it, and all ranks must make each call.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include <thaw/core/api.h>
#include <thaw/core/module_ref.h>
#include <thaw/parallel/world.h>

namespace thaw {
class Freezer;
}

namespace thaw::parallel {

struct DataParallelOptions {
  /// Checked at once to have the same schedule on all ranks. Without it, a difference is found at
  /// the first step where it shows.
  const Freezer* freezer = nullptr;
  /// Tensors are joined into messages of up to this size. A larger one is a message of its own,
  /// and of a larger embedding table only the rows that some rank used are sent.
  int64_t bucket_bytes = int64_t{4} << 20;
  /// At each step, modules in training mode take rank 0's buffers, such as BatchNorm statistics.
  bool sync_buffers = true;
};

/// Averages the gradients of one model over the ranks. It is part of thaw::thaw, and needs no MPI
/// with a OneProcess.
class THAW_API DataParallel {
 public:
  /// Checks that all ranks have the same model, and gives them rank 0's weights and buffers. A
  /// default generator that is in the state of a lower rank's gets a seed of its own for dropout.
  DataParallel(const Ranks& world, const StoredModuleRef& model,
               const DataParallelOptions& options = {});

  /// Replaces the gradient of each trainable parameter with the weighted mean over all ranks. Call
  /// it after the step's last backward pass. `weight` is what this rank's loss is a mean over, such
  /// as its examples, and may be 0. A gradient that a rank lacks counts as zeros; one that all lack
  /// stays undefined. Returns the bytes of tensors that were exchanged.
  ///
  /// Without a weight the ranks count alike, which is an error after an uneven World::share. So is
  /// a call before which no rank has run a backward pass.
  int64_t average_gradients(std::optional<double> weight = std::nullopt) const;

  /// `loss.backward()` and then average_gradients(weight), with the same result, but each gradient
  /// sets out as soon as it is complete. `loss` is that of the step's last backward pass; earlier
  /// ones are plain and exchange nothing. A rank that has none gives an undefined tensor. If the
  /// pass fails on one rank, it is an error on all.
  ///
  /// That takes a second copy of the gradients. Between the CPUs of one machine it would gain
  /// nothing, and they set out after the pass. Hooks must not use the World during it.
  int64_t backward(const at::Tensor& loss, std::optional<double> weight = std::nullopt) const;

 private:
  class Impl;
  std::shared_ptr<Impl> impl_;
};

}  // namespace thaw::parallel
