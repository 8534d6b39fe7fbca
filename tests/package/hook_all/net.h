#pragma once

#include <torch/nn/module.h>
#include <torch/nn/modules/container/modulelist.h>
#include <torch/nn/modules/linear.h>

struct BlockImpl : torch::nn::Module {
  torch::Tensor forward(const torch::Tensor& x) { return layer(x); }
  torch::nn::Linear layer = register_module("layer", torch::nn::Linear(2, 2));
};
TORCH_MODULE(Block);

__attribute__((visibility("default"))) torch::nn::ModuleList make_blocks();
__attribute__((visibility("default"))) Block make_block();
