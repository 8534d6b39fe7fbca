// Deciding which weight goes into which of a model's tensors, without changing any.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include <thaw/weights/load.h>

namespace thaw::detail {

struct TensorCopy {
  at::Tensor target;
  at::Tensor source;
};

struct LoadPlan {
  /// One for each tensor, however many names it has. No source shares memory with a target.
  std::vector<TensorCopy> copies;
  LoadReport report;
  /// A clause for each name in report.mismatched.
  std::vector<std::string> problems;
  /// Whether all that was found is the very tensors that it would be copied into.
  bool is_self_copy = false;
};

/// Whether a load may copy into `target`.
bool is_writable(const at::Tensor& target);

/// `parameters` are among the `targets`. `weights` are what the hooks made of `given`.
LoadPlan plan_load(const StateDict& targets, const StateDict& parameters, const StateDict& weights,
                   const StateDict& given, const LoadOptions& options);

/// A load in two phases, for callers that have more to check before anything changes.
/// Makes the checks of load_state_dict, and returns its copying. Only an after_load hook can make
/// that throw, and the model is then as it was.
std::function<LoadReport()> prepare_weights(const ModuleRef& model, const StateDict& weights,
                                            const LoadOptions& options);

}  // namespace thaw::detail
