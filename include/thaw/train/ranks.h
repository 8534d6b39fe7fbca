// The processes that train one model together. One process alone is an ordinary case of them.
//
// A call that involves all ranks must be made by all, in the same order.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <thaw/core/api.h>
#include <thaw/core/lifetime.h>

namespace thaw {

namespace detail {
class Transport;
}

/// A loop that is written for this runs alone with a OneProcess, and under mpiexec with a
/// parallel::World. Implement its three pure functions to checkpoint over a transport of your own.
class THAW_API Ranks : public detail::Lifetime {
 public:
  virtual ~Ranks() = default;

  /// This process, from 0 to size() - 1.
  virtual int rank() const = 0;
  virtual int size() const = 0;
  /// Waits until every rank has called it, and returns their `bytes` in the order of rank.
  virtual std::vector<std::string> all_gather(std::string_view bytes) const = 0;

  /// Among the ranks on this machine: the index of the GPU to use.
  int local_rank() const;

  /// This rank's part of a batch that all ranks hold. The lower ranks get what does not divide, so
  /// a part can be empty.
  template <class Example>
  std::vector<Example> share(const std::vector<Example>& batch) const {
    const auto [begin, end] = own_part(batch.size());
    return std::vector<Example>(batch.begin() + begin, batch.begin() + end);
  }

  /// The weighted mean over all ranks, with the same bits on each, so that all decide alike:
  /// `freezer.report(ranks.mean(loss, examples))`. A value of weight 0 is ignored, even a NaN.
  double mean(double value, double weight = 1.0) const;
  /// The highest of all ranks' values: how a signal or a finding of one reaches all.
  int max(int value) const;

  /// For a rank that is about to end with an error. The present or next call of each other rank
  /// throws, and they come here too. Returns the first cause on the one rank that is to print it.
  std::optional<std::string> give_up(std::string_view cause) const;

 private:
  friend class detail::Transport;

  /// Null unless tensors can be exchanged too.
  virtual detail::Transport* transport() const { return nullptr; }
  std::pair<size_t, size_t> own_part(size_t examples) const;
  std::vector<std::string> exchange(std::string_view caller, std::string_view bytes) const;
};

/// A process that trains alone.
class THAW_API OneProcess : public Ranks {
 public:
  int rank() const override { return 0; }
  int size() const override { return 1; }
  std::vector<std::string> all_gather(std::string_view bytes) const override {
    return {std::string(bytes)};
  }
};

/// How many processes were started along with this one, as MPICH, Open MPI and Slurm tell it.
THAW_API int launched_processes();

}  // namespace thaw
