// What checkpoints need to know of the processes that train one model together.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <thaw/core/api.h>
#include <thaw/core/lifetime.h>

namespace thaw {

/// Implement it to checkpoint a run over a transport of your own.
class THAW_API Ranks : public detail::Lifetime {
 public:
  virtual ~Ranks() = default;

  /// This process, from 0 to size() - 1.
  virtual int rank() const = 0;
  virtual int size() const = 0;
  /// Waits until every rank has called it, and returns their `bytes` in the order of rank.
  virtual std::vector<std::string> all_gather(std::string_view bytes) const = 0;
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

}  // namespace thaw
