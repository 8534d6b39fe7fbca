// The processes that mpiexec started. A program that was started without it is a world of one.
//
// Calls that involve all ranks must be made by all, in the same order, from the thread that made
// the World. A rank that makes another call, or ends, is an error on the others and not a hang.
#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <thaw/core/api.h>
#include <thaw/train/ranks.h>

namespace thaw::detail {
class Communicator;
}

namespace thaw::parallel {

struct WorldOptions {
  /// Lowers libtorch's thread count to this rank's share of its machine's cores, unless
  /// OMP_NUM_THREADS is set.
  bool share_cores = true;
};

class THAW_API World final : public Ranks {
 public:
  /// Starts MPI unless the program has. MPI starts only once, so make one World, early in main.
  explicit World(const WorldOptions& options = {});
  /// Waits for the other ranks, and ends MPI if it started it.
  ~World() override;
  World(const World&) = delete;
  World& operator=(const World&) = delete;

  int rank() const override;
  int size() const override;
  /// Among the ranks on this machine: the index of the GPU to use.
  int local_rank() const;

  /// This rank's part of a batch that all ranks hold. The lower ranks get what does not divide, so
  /// a part can be empty.
  template <class Example>
  std::vector<Example> share(const std::vector<Example>& batch) const {
    note_share(batch.size());
    const auto start_of = [&](size_t part) {
      return batch.begin() + part * (batch.size() / size()) + std::min(part, batch.size() % size());
    };
    return std::vector<Example>(start_of(rank()), start_of(rank() + 1));
  }

  /// The weighted mean over all ranks, with the same bits on each, so that all decide alike:
  /// `freezer.report(world.mean(loss, examples))`. A value of weight 0 is ignored, even a NaN.
  double mean(double value, double weight = 1.0) const;

  std::vector<std::string> all_gather(std::string_view bytes) const override;

 private:
  friend class DataParallel;

  void note_share(size_t examples) const;

  std::unique_ptr<detail::Communicator> communicator_;
  /// A batch to train on was divided unevenly, and no gradients have been averaged since.
  mutable std::atomic<bool> shared_unevenly_ = false;
};

}  // namespace thaw::parallel
