// Putting a function in front of the module that a Sequential holds in one of its slots.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include <torch/nn/modules/container/any.h>

#include <thaw/core/api.h>

namespace thaw::detail {

/// An argument or a result on its way through a Sequential.
using SlotValue = torch::nn::AnyValue;
using SlotValues = std::vector<SlotValue>;
using SlotForward = std::function<SlotValue(SlotValues)>;

class THAW_API SlotWrapper {
 public:
  virtual ~SlotWrapper() = default;
  /// Runs in place of `original`, which stays valid if it is kept.
  virtual SlotValue forward(SlotValues arguments, const SlotForward& original) = 0;
};

/// A copy of the slot shares the wrapper, and a clone has none.
THAW_API void wrap_slot(torch::nn::AnyModule& slot, std::shared_ptr<SlotWrapper> wrapper);
THAW_API void unwrap_slot(torch::nn::AnyModule& slot);
/// Null if it has none.
THAW_API std::shared_ptr<SlotWrapper> wrapper_of(torch::nn::AnyModule& slot);

}  // namespace thaw::detail
