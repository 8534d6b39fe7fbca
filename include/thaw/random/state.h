// Snapshots of libtorch's default generators, and seeds derived from one seed.
//
// A snapshot is an immutable value that may be shared between threads. The default generators
// belong to the whole process, so restoring one affects every thread that draws from them.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include <thaw/core/api.h>
#include <thaw/core/state_dict.h>

namespace thaw {

/// The state of the default generator of the CPU and of each accelerator.
class THAW_API RngState {
 public:
  [[nodiscard]] static RngState capture();
  /// The numbers that followed capture() follow again.
  void restore() const;

  /// A byte tensor for each device ("cpu", "cuda:0"), as torch.get_rng_state() gives it.
  StateDict state_dict() const;
  /// Devices that this machine lacks are dropped; those that `states` lacks are not restored.
  [[nodiscard]] static RngState from_state_dict(const StateDict& states);

  bool operator==(const RngState& other) const;

 private:
  explicit RngState(std::vector<at::Tensor> states) : states_(std::move(states)) {}

  std::vector<at::Tensor> states_;
};

/// A seed for one purpose on one rank, unrelated to that of any other name or rank. The same
/// arguments give the same seed on every machine and in every version of thaw.
THAW_API uint64_t derive_seed(uint64_t seed, std::string_view name, int64_t rank = 0);

}  // namespace thaw
