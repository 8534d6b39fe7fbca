// The model and the helpers that the tests of automatic freezing share.
#pragma once

#include <thaw/autofreeze/auto_freezer.h>
#include <thaw/core/tree.h>

#include "support/testing.h"

namespace autofreeze_tests {

struct FloorImpl : torch::nn::Module {
  torch::nn::Linear fc = register_module("fc", torch::nn::Linear(8, 8));
  torch::nn::Dropout drop = register_module("drop", torch::nn::Dropout(0.05));

  torch::Tensor forward(const torch::Tensor& x) { return x + 0.2 * drop(fc(x).tanh()); }
};
TORCH_MODULE(Floor);

struct Tower : torch::nn::Module {
  explicit Tower(int floors = 5) {
    for (int i = 0; i < floors; ++i) body->push_back(Floor());
  }

  torch::nn::Linear stem = register_module("stem", torch::nn::Linear(4, 8));
  torch::nn::Sequential body = register_module("body", torch::nn::Sequential());
  torch::nn::Linear head = register_module("head", torch::nn::Linear(8, 2));

  torch::Tensor forward(const torch::Tensor& x) { return head(body->forward(stem(x))); }
};

inline const thaw::Selector layers = "stem, body.*";

/// One character for each layer, from the bottom: # trains, . is frozen, ? is mixed.
inline std::string picture(const Tower& tower) {
  std::string text;
  for (const auto& [_, layer] : thaw::select_modules(tower, layers)) {
    const auto parameters = thaw::named_parameters(layer);
    const auto training = static_cast<size_t>(
        std::ranges::count_if(parameters, [](const auto& p) { return p.second.requires_grad(); }));
    text += training == 0 ? '.' : training == parameters.size() ? '#' : '?';
  }
  return text;
}

/// At a constant rate the progress is step / 1000. So the looks are at steps 200, 400 and 700,
/// and the limit is 180 / step.
inline thaw::AutoFreezeOptions steady() {
  return {.rates = {.total_steps = 1000, .final_factor = 1}, .baseline_loss = 2};
}

/// Goes through the steps before `end` as if each had had this loss.
inline void pretend(thaw::AutoFreezer& freezer, int64_t begin, int64_t end, double loss) {
  const auto tensor = torch::scalar_tensor(loss, torch::kDouble);
  for (int64_t step = begin; step < end; ++step) {
    freezer.apply(step);
    freezer.observe(tensor);
  }
}

}  // namespace autofreeze_tests
