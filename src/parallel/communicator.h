// All that thaw asks of MPI.
//
// MPI hangs when ranks make different calls. So everything starts with meet(), which is the same
// call for every purpose, and tensors move only once it has shown that all ranks agree.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>
#include <mpi.h>

namespace thaw::detail {

class Communicator {
 public:
  Communicator();
  ~Communicator();
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;

  int rank() const { return rank_; }
  int size() const { return size_; }
  int local_rank() const { return local_rank_; }
  int local_size() const { return local_size_; }

  /// The `bytes` of every rank. If any came from another `caller`, this and every later meeting is
  /// an error on all of them.
  std::vector<std::string> meet(std::string_view caller, std::string_view bytes);

  /// Runs `moves`, the calls of sum and broadcast that a meeting agreed on. If it throws, the other
  /// ranks can no longer be told, so the whole job is ended.
  void transfer(c10::function_ref<void()> moves) const;

  /// In place, on contiguous CPU tensors. sum takes float32 and float64; broadcast is from rank 0.
  void sum(const at::Tensor& flat) const;
  void broadcast(const at::Tensor& flat) const;

 private:
  struct Greeting {
    char caller[56];
    int64_t bytes;
  };

  /// Tells the other ranks that this one has ended. Does nothing the second time.
  void leave();
  std::vector<Greeting> greet(std::string_view caller, size_t bytes) const;

  bool started_mpi_ = false;
  MPI_Comm ranks_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 1;
  int local_rank_ = 0;
  int local_size_ = 1;
  std::string quarrel_;  // Why the ranks can no longer meet, if so.
};

/// `weights` divided by their sum. One that is negative or not finite, or a sum of 0, is an error.
std::vector<double> normalize_weights(std::string_view caller, std::vector<double> weights);

}  // namespace thaw::detail
