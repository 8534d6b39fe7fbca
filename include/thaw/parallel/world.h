// The processes that mpiexec started. A program that was started without it is a world of one.
//
// Calls that involve all ranks must be made by all, in the same order, from the thread that made
// the World. A rank that makes another call, ends, or is cut off is an error on the others and not
// a hang.
#pragma once

#include <memory>
#include <optional>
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
  /// Sets libtorch's thread count to this rank's share of its machine's cores, unless
  /// OMP_NUM_THREADS or MKL_NUM_THREADS is set.
  bool share_cores = true;
  /// On several machines: after so long without a sign of life from every rank, each call is an
  /// error, and a process that has not ended 10 seconds later is ended. A rank that is merely busy
  /// still gives signs. Infinity waits for good.
  double link_timeout_seconds = 60;
  /// Whether MPI is given a GPU's memory directly, or a copy in pinned memory. By default it is if
  /// MPI says that it takes CUDA's.
  std::optional<bool> device_buffers = std::nullopt;
};

/// The Ranks of an MPI job.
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
  std::vector<std::string> all_gather(std::string_view bytes) const override;

 private:
  detail::Transport* transport() const override;

  std::unique_ptr<detail::Communicator> communicator_;
};

}  // namespace thaw::parallel
