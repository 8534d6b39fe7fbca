// What a scoped freeze holds, and gives back at its end.
#pragma once

#include <utility>
#include <vector>

#include <thaw/freeze/freezer.h>

namespace thaw::detail {

/// Marks parameters as held by a scope, and keeps the gradients that freezing is about to drop.
class ScopeClaim {
 public:
  explicit ScopeClaim(const std::vector<FreezeGroup>& groups);
  ~ScopeClaim();
  ScopeClaim(const ScopeClaim&) = delete;
  ScopeClaim& operator=(const ScopeClaim&) = delete;

  void keep_gradients();
  /// To those that train again.
  void give_gradients_back();

  static bool covers(const at::Tensor& parameter);

 private:
  std::vector<std::pair<at::Tensor, at::Tensor>> gradients_;
};

}  // namespace thaw::detail
