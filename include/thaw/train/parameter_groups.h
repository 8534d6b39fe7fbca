// Giving parts of a model their own learning rate and weight decay, in any optimizer.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <ATen/core/Tensor.h>
#include <torch/optim/optimizer.h>

#include <thaw/core/api.h>
#include <thaw/core/module_ref.h>
#include <thaw/core/selector.h>

namespace thaw {

/// What is not set comes from the optimizer's options.
struct ParameterGroup {
  std::vector<at::Tensor> parameters;
  std::optional<double> lr;
  std::optional<double> weight_decay;
  /// Multiplies the learning rate, wherever that comes from.
  double lr_scale = 1.0;
};

/// Settings for the selected parameters. Where two rules set the same thing the later one wins.
struct GroupRule {
  Selector select = "*";
  /// Taken as it is, without layer-wise decay.
  std::optional<double> lr;
  /// Also reaches the biases and norm layers that the rule selects.
  std::optional<double> weight_decay;
};

struct ParameterGroupOptions {
  std::vector<GroupRule> rules;
  /// Biases, the parameters of norm layers, and scalars such as a learnt temperature have no weight
  /// decay unless this is set.
  bool decay_biases_and_norms = false;
  /// The layers for layer-wise decay, such as "embeddings, encoder.layer.*".
  std::optional<Selector> layers;
  /// The last layer's learning rate is multiplied by this, the one before by its square, and so on.
  double layer_decay = 1.0;
};

/// Every parameter once, frozen or not, in as few groups as the settings allow.
THAW_API std::vector<ParameterGroup> parameter_groups(const ModuleRef& model,
                                                      const ParameterGroupOptions& options = {});

namespace detail {

/// Adds `groups` to an optimizer that has none, with exactly the values that they ask for.
THAW_API void add_groups(std::string_view caller, torch::optim::Optimizer& optimizer,
                         const std::vector<ParameterGroup>& groups);

}  // namespace detail

/// Builds libtorch's SGD, Adam, AdamW, Adagrad or RMSprop from groups:
///
///     auto sgd = thaw::make_optimizer<torch::optim::SGD>(groups, torch::optim::SGDOptions(0.1));
///
/// Their own constructors take a group's value for unset if it equals the class's default.
template <class Optimizer, class Options>
Optimizer make_optimizer(const std::vector<ParameterGroup>& groups, const Options& options) {
  std::vector<at::Tensor> parameters;
  for (const auto& group : groups) {
    parameters.insert(parameters.end(), group.parameters.begin(), group.parameters.end());
  }
  // Adagrad makes its state in its constructor, so that must see every parameter.
  Optimizer optimizer(std::move(parameters), options);
  optimizer.param_groups().clear();
  detail::add_groups("make_optimizer", optimizer, groups);
  return optimizer;
}

}  // namespace thaw
