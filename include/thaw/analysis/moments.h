// The running mean that the streaming analyses hold. Not for use on its own.
#pragma once

#include <cstdint>

#include <ATen/core/Tensor.h>

namespace thaw::detail {

/// Sums of products about the mean are merged as in Chan, Golub and LeVeque's pairwise update,
/// which loses nothing to a large mean. With n rows so far and m in the batch:
///
///     scatter += centred^T centred + n m / (n + m) * shift^T shift
///
/// where `shift` is the batch's mean less the mean so far.
class RunningMean {
 public:
  /// Takes float64 [m, width] rows, m > 0, and returns [m + 1, width]: the centred rows, then the
  /// weighted shift. So the update above is one product, also between two streams.
  at::Tensor add(const at::Tensor& rows);
  /// As if every row so far had been padded with zeros.
  void widen(int64_t width);

  int64_t count() const { return count_; }
  /// Undefined before the first rows.
  const at::Tensor& mean() const { return mean_; }

 private:
  int64_t count_ = 0;
  at::Tensor mean_;
};

}  // namespace thaw::detail
