// What a checkpoint must know of an adapter beside its tensors.
#pragma once

namespace thaw::detail {

/// A note on one parameter of each update: the factor s of s · B A.
struct AdapterScale {
  double value = 0;
};

}  // namespace thaw::detail
