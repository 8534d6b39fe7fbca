// AdamW on ATen's fused kernel, which reads and writes each value once.
#pragma once

#include <vector>

#include <ATen/core/Tensor.h>
#include <torch/optim/adamw.h>

#include <thaw/core/api.h>
#include <thaw/core/lifetime.h>
#include <thaw/train/parameter_groups.h>

namespace thaw {

/// PyTorch's defaults.
struct AdamWOptions {
  /// For groups that set none.
  double lr = 1e-3;
  /// For groups that set none.
  double weight_decay = 1e-2;
  /// How slowly the mean of the gradients forgets.
  double beta1 = 0.9;
  /// How slowly the mean of their squares forgets.
  double beta2 = 0.999;
  /// Added to the denominator.
  double eps = 1e-8;
  /// Divides by the largest second moment so far.
  bool amsgrad = false;
};

/// Its groups hold torch::optim::AdamWOptions and its state torch::optim::AdamWParamState, so
/// whatever schedules or saves libtorch's AdamW works on this one.
///
/// A parameter gets its state at its first update. One that does not require a gradient is never
/// updated, even if it still has one. One of half precision is updated in a float32 copy, with
/// float32 moments, since most steps are smaller than its own last bit.
class THAW_API AdamW : public torch::optim::AdamW, public detail::Lifetime {
 public:
  explicit AdamW(const std::vector<ParameterGroup>& groups, const AdamWOptions& options = {});
  explicit AdamW(std::vector<at::Tensor> parameters, const AdamWOptions& options = {});

  at::Tensor step(LossClosure closure = nullptr) override;
  void save(torch::serialize::OutputArchive& archive) const override;
  void load(torch::serialize::InputArchive& archive) override;
};

}  // namespace thaw
