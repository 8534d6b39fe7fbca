#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <unordered_set>

#include <torch/optim.h>

#include <thaw/core/tree.h>
#include <thaw/train/parameter_groups.h>

#include "core/identity.h"
#include "core/layer_kind.h"
#include "core/messages.h"
#include "core/paths.h"
#include "freeze/model_paths.h"

namespace thaw {
namespace {

using detail::fail;
using detail::quote;

void check_rate(std::string_view caller, std::string_view what, std::optional<double> value) {
  if (value && (!std::isfinite(*value) || *value < 0)) {
    fail(caller, what, " is ", *value, ", but must be finite and not negative.");
  }
}

/// What the rules say of one setting of a tensor, through any of its names.
struct Setting {
  void merge(std::optional<double> said, const std::string& name, std::string_view what) {
    if (!said) return;
    if (value && value != said) {
      fail("parameter_groups", quote(through_name), " and ", quote(name),
           " are one tensor, but the rules give them the ", what, " ", *value, " and ", *said, ".");
    }
    *this = {said, name};
  }

  std::optional<double> value;
  std::string through_name;
};

/// What the options say about one tensor.
struct ParameterSettings {
  ParameterGroup as_group(double layer_decay) const {
    ParameterGroup group{
        .parameters = {tensor}, .lr = lr.value, .weight_decay = weight_decay.value};
    if (no_decay && !group.weight_decay) group.weight_decay = 0.0;
    if (!group.lr) group.lr_scale = std::pow(layer_decay, static_cast<double>(depth));
    return group;
  }

  at::Tensor tensor;
  Setting lr;
  Setting weight_decay;
  bool no_decay = false;
  /// 1 for the last layer, and 0 outside the layers. A tensor that layers share belongs to the
  /// lowest.
  size_t depth = 0;
};

template <class... Options>
bool set_weight_decay(torch::optim::OptimizerOptions& options, double value) {
  const auto set = [&](auto* typed) {
    if (typed != nullptr) typed->weight_decay(value);
    return typed != nullptr;
  };
  return (set(dynamic_cast<Options*>(&options)) || ...);
}

}  // namespace

std::vector<ParameterGroup> parameter_groups(const ModuleRef& model,
                                             const ParameterGroupOptions& options) {
  constexpr std::string_view caller = "parameter_groups";
  const auto modules = named_modules(model);
  const detail::ModelPaths paths(caller, modules);
  const StateDict parameters = named_parameters(model);
  std::unordered_map<std::string, GroupRule> said;
  for (const auto& rule : options.rules) {
    auto names = paths.covered_by(rule.select);
    std::erase_if(names, [&](const auto& name) { return !parameters.contains(name); });
    if (names.empty()) fail(caller, quote(rule.select.text()), " has no parameters.");
    for (const auto& name : names) {
      if (rule.lr) said[name].lr = rule.lr;
      if (rule.weight_decay) said[name].weight_decay = rule.weight_decay;
    }
    check_rate(caller, "the lr of " + quote(rule.select.text()), rule.lr);
    check_rate(caller, "the weight_decay of " + quote(rule.select.text()), rule.weight_decay);
  }
  check_rate(caller, "layer_decay", options.layer_decay);
  if (options.layer_decay != 1.0 && !options.layers) {
    fail(caller, R"(layer_decay needs the layers, such as .layers = "embeddings, blocks.*".)");
  }
  const auto layers = options.layers ? paths.layers(*options.layers) : detail::Layers();

  std::vector<ParameterSettings> settings;
  std::unordered_map<const void*, size_t> positions;
  for (const auto& [path, module] : modules) {
    for (const auto& [name, tensor] : named_parameters(module, false)) {
      const auto [at, is_new] = positions.emplace(detail::identity_of(tensor), settings.size());
      if (is_new) settings.push_back({tensor});
      ParameterSettings& own = settings[at->second];
      const std::string full_name = detail::join_path(path, name);
      own.lr.merge(said[full_name].lr, full_name, "learning rates");
      own.weight_decay.merge(said[full_name].weight_decay, full_name, "weight decays");
      own.no_decay |= !options.decay_biases_and_norms &&
                      (tensor.dim() == 0 || detail::is_bias(name) || detail::is_norm_layer(module));
      if (const auto layer = layers.positions.find(full_name); layer != layers.positions.end()) {
        own.depth = std::max(own.depth, layers.names.size() - layer->second);
      }
    }
  }

  std::vector<ParameterGroup> groups;
  for (const auto& parameter : settings) {
    ParameterGroup own = parameter.as_group(options.layer_decay);
    const auto alike = std::ranges::find_if(groups, [&](const ParameterGroup& group) {
      return group.lr == own.lr && group.weight_decay == own.weight_decay &&
             group.lr_scale == own.lr_scale;
    });
    if (alike == groups.end()) {
      groups.push_back(std::move(own));
    } else {
      alike->parameters.push_back(own.parameters.front());
    }
  }
  return groups;
}

void detail::add_groups(std::string_view caller, torch::optim::Optimizer& optimizer,
                        const std::vector<ParameterGroup>& groups) {
  namespace optim = torch::optim;
  if (dynamic_cast<optim::LBFGS*>(&optimizer) != nullptr) {
    fail(caller, "LBFGS moves all parameters as one vector, so it cannot have groups.");
  }
  std::unordered_set<const void*> seen;
  for (const auto& group : groups) {
    const std::string name = concat("group ", optimizer.param_groups().size() + 1);
    check_rate(caller, "the lr of " + name, group.lr);
    check_rate(caller, "the lr_scale of " + name, group.lr_scale);
    check_rate(caller, "the weight_decay of " + name, group.weight_decay);
    for (const auto& parameter : group.parameters) {
      if (!parameter.defined() || !parameter.is_leaf()) {
        fail(caller, name, " holds a tensor that is undefined or computed from another.");
      }
      if (!seen.insert(detail::identity_of(parameter)).second) {
        fail(caller, name, " repeats a parameter of shape ", parameter.sizes(),
             ", which would be updated twice. parameter_groups lists a tied one once.");
      }
    }
    auto options = optimizer.defaults().clone();
    options->set_lr(group.lr.value_or(options->get_lr()) * group.lr_scale);
    if (group.weight_decay &&
        !set_weight_decay<optim::AdamWOptions, optim::AdamOptions, optim::SGDOptions,
                          optim::AdagradOptions, optim::RMSpropOptions>(*options,
                                                                        *group.weight_decay)) {
      fail(caller, name, " sets a weight decay, which thaw can do only in libtorch's optimizers.");
    }
    // Not add_param_group, which would swap values that look unset for the optimizer's own.
    optimizer.param_groups().emplace_back(group.parameters, std::move(options));
  }
}

}  // namespace thaw
