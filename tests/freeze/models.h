// The model that the freezing tests share.
#pragma once

#include <thaw/core/tree.h>

#include "support/testing.h"

namespace freeze_tests {

using Names = std::vector<std::string>;

/// Has dropout both as a module and as a function.
struct BlockImpl : torch::nn::Module {
  torch::nn::Linear fc = register_module("fc", torch::nn::Linear(4, 4));
  torch::nn::BatchNorm1d norm = register_module("norm", torch::nn::BatchNorm1d(4));
  torch::nn::Dropout drop = register_module("drop", torch::nn::Dropout(0.3));

  torch::Tensor forward(const torch::Tensor& x) {
    return torch::dropout(drop(norm(fc(x))), 0.3, is_training());
  }
};
TORCH_MODULE(Block);

struct Net : torch::nn::Module {
  torch::nn::Linear stem = register_module("stem", torch::nn::Linear(3, 4));
  torch::nn::Sequential blocks =
      register_module("blocks", torch::nn::Sequential(Block(), Block(), Block()));
  torch::nn::Linear head = register_module("head", torch::nn::Linear(4, 2));

  torch::Tensor forward(const torch::Tensor& x) { return head(blocks->forward(stem(x))); }
  BlockImpl& block(size_t i) { return blocks->at<BlockImpl>(i); }
};

/// One character for each of stem, the three blocks and head: # trains, . is frozen, ? is mixed.
inline std::string picture(const Net& net) {
  std::string text;
  for (const char* part : {"stem", "blocks.0", "blocks.1", "blocks.2", "head"}) {
    const auto parameters = thaw::select_parameters(net, part);
    const auto training = static_cast<size_t>(
        std::ranges::count_if(parameters, [](const auto& p) { return p.second.requires_grad(); }));
    text += training == 0 ? '.' : training == parameters.size() ? '#' : '?';
  }
  return text;
}

}  // namespace freeze_tests
