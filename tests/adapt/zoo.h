// The model of tests/reference/lora.py, from stock layers and one class of its own.
#pragma once

#include <thaw/thaw.h>

#include "exported/support.h"

namespace thaw::testing {

struct Turned : torch::nn::Module {
  torch::Tensor weight = register_parameter("weight", torch::zeros({8, 8}));
  torch::Tensor bias = register_parameter("bias", torch::zeros(8));

  torch::Tensor forward(const torch::Tensor& x) const {
    return torch::addmm(bias, x.reshape({-1, 8}), weight).view(x.sizes());
  }
};

struct ZooBlockImpl : torch::nn::Module {
  torch::nn::Linear up = register_module("up", torch::nn::Linear(8, 12));
  thaw::nn::Linear down =
      register_module("down", thaw::nn::Linear(torch::nn::LinearOptions(12, 8).bias(false)));

  torch::Tensor forward(const torch::Tensor& x) { return x + down(up(x).tanh()); }
};
THAW_MODULE(ZooBlock);

struct Zoo : torch::nn::Module {
  using Conv1d = torch::nn::Conv1d;
  using Conv2d = torch::nn::Conv2d;

  Zoo() {
    body->register_module("blocks", torch::nn::ModuleList(blocks[0], blocks[1]));
    load_weights(*this, fixture("lora/base.safetensors"));
    eval();
  }

  torch::Tensor forward(const torch::Tensor& ids) {
    torch::Tensor x = embed(ids) * 1.5;
    for (ZooBlock& block : blocks) x = block(x);
    x = turned->forward(x).transpose(0, 1);
    x = x + std::get<0>(attention(x, x, x)) +
        std::get<0>(attention(x, x.slice(0, 0, 2), x.slice(0, 1, 3)));
    x = norm(line(x.permute({1, 2, 0})));
    return head(grouped(plane(x.unflatten(1, {2, 4})).tanh()).mean({2, 3}));
  }

  torch::nn::Embedding embed = register_module(
      "embed", torch::nn::Embedding(torch::nn::EmbeddingOptions(20, 8).padding_idx(0)));
  std::shared_ptr<Module> body = register_module("body", std::make_shared<Module>());
  std::array<ZooBlock, 2> blocks;
  std::shared_ptr<Turned> turned = register_module("turned", std::make_shared<Turned>());
  torch::nn::MultiheadAttention attention =
      register_module("attention", torch::nn::MultiheadAttention(8, 2));
  Conv1d line = register_module(
      "line",
      Conv1d(torch::nn::Conv1dOptions(8, 8, 3).stride(2).padding(1).padding_mode(torch::kReflect)));
  torch::nn::BatchNorm1d norm = register_module("norm", torch::nn::BatchNorm1d(8));
  Conv2d plane = register_module(
      "plane", Conv2d(torch::nn::Conv2dOptions(2, 4, 3).padding(torch::kSame).dilation(2)));
  Conv2d grouped = register_module("grouped", Conv2d(torch::nn::Conv2dOptions(4, 4, 1).groups(2)));
  torch::nn::Linear head = register_module("head", torch::nn::Linear(4, 3));
};

inline const StateDict& from_peft() {
  static const StateDict all = read_state_dict(fixture("lora/expected.safetensors"));
  return all;
}

inline torch::Tensor logits_of(Zoo& zoo) { return zoo.forward(from_peft().at("ids")); }

/// As if it had trained.
inline void disturb(const Lora& lora, double deviation = 0.2) {
  torch::manual_seed(0);
  const torch::NoGradGuard no_gradients;
  for (const torch::Tensor& parameter : lora.parameters()) {
    parameter.add_(torch::randn_like(parameter), deviation);
  }
}

inline std::vector<std::string> training_names(const ModuleRef& model) {
  std::vector<std::string> names;
  for (const auto& [name, parameter] : named_parameters(model)) {
    if (parameter.requires_grad()) names.push_back(name);
  }
  return names;
}

}  // namespace thaw::testing
