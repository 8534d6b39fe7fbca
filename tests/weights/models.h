// Small models for the tests of loading.
#pragma once

#include <thaw/core/tree.h>
#include <thaw/weights/load.h>

#include "support/testing.h"

namespace thaw::testing {

using Names = std::vector<std::string>;

/// A module with the given children.
struct Parent : torch::nn::Module {
  Parent(std::initializer_list<std::pair<const char*, std::shared_ptr<Module>>> children) {
    for (const auto& [name, child] : children) register_module(name, child);
  }
};

inline std::shared_ptr<torch::nn::Module> linear(int64_t in = 4, int64_t out = 4) {
  return torch::nn::Linear(in, out).ptr();
}

inline std::shared_ptr<torch::nn::Module> wrap(const char* name,
                                               const std::shared_ptr<torch::nn::Module>& child) {
  auto parent = std::make_shared<torch::nn::Module>("Wrapper");
  parent->register_module(name, child);
  return parent;
}

inline Parent classifier(int64_t classes = 2) {
  return {{"body", linear()}, {"head", linear(4, classes)}};
}

/// Copies of the model's tensors, with `prefix` before their names.
inline StateDict snapshot(const ModuleRef& model, const std::string& prefix = "") {
  StateDict copy;
  for (const auto& [name, tensor] : state_dict(model)) copy.insert(prefix + name, tensor.clone());
  return copy;
}

inline bool holds(const ModuleRef& model, const StateDict& weights) {
  const StateDict own = state_dict(model);
  return std::ranges::all_of(
      weights, [&](const auto& entry) { return own.at(entry.first).equal(entry.second); });
}

}  // namespace thaw::testing
