// What a thing implements to be saved in a checkpoint.
#pragma once

#include <functional>

#include <thaw/core/api.h>
#include <thaw/core/lifetime.h>
#include <thaw/core/state_dict.h>

namespace thaw {

/// A load has two phases, so that a run of many parts takes all of a checkpoint or none of it.
class THAW_API Stateful : public detail::Lifetime {
 public:
  /// Makes a change that has been checked. It must not throw.
  using Commit = std::function<void()>;

  Stateful() = default;
  Stateful(const Stateful&) = default;
  Stateful(Stateful&&) = default;
  Stateful& operator=(const Stateful&) = default;
  Stateful& operator=(Stateful&&) = default;
  virtual ~Stateful() = default;

  /// Tensors of any device, which may share the object's memory, and UTF-8 text as their metadata.
  virtual StateDict state_dict() const = 0;

  /// Checks `saved`, whose tensors are on the CPU, and returns the change. It throws to refuse, and
  /// changes nothing itself.
  [[nodiscard]] virtual Commit prepare_load(const StateDict& saved) = 0;

  /// Whether each rank has state of its own. Otherwise rank 0's is saved, and all ranks load that.
  virtual bool is_per_rank() const { return false; }
};

}  // namespace thaw
