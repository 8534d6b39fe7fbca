// What a scoped freeze holds, and gives back at its end.
#pragma once

#include <utility>
#include <vector>

#include <thaw/freeze/freezer.h>

namespace thaw::detail {

/// Marks parameters as held by a scope, and keeps the gradients that freezing is about to drop.
class ScopedParameters {
 public:
  explicit ScopedParameters(const std::vector<FreezeGroup>& groups);
  ~ScopedParameters();
  ScopedParameters(const ScopedParameters&) = delete;
  ScopedParameters& operator=(const ScopedParameters&) = delete;

  void keep_gradients();
  /// To those that train again.
  void give_gradients_back();

  static bool includes(const at::Tensor& parameter);

 private:
  std::vector<std::pair<at::Tensor, at::Tensor>> gradients_;
};

}  // namespace thaw::detail
