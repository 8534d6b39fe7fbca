// What Cloneable::clone does, on a copy of another class than its own. Nothing here is for direct
// use.
#pragma once

#include <functional>
#include <optional>

#include <torch/nn/module.h>

#include <thaw/core/api.h>

namespace thaw::detail {

/// `copy` is a shallow copy of `original`. It forgets those tensors and children, makes its own in
/// `reset`, and takes their values. False if `reset` has not made the same ones.
THAW_API bool deepen_copy(const torch::nn::Module& original, torch::nn::Module& copy,
                          const std::function<void()>& reset,
                          const std::optional<at::Device>& device);

}  // namespace thaw::detail
