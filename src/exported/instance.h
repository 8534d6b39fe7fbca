// A program with the tensors and the modules of one model.
#pragma once

#include <memory>
#include <vector>

#include <torch/nn/module.h>

#include <thaw/hooks/invocation.h>

#include "compat/host.h"
#include "exported/program.h"
#include "fast/look_up.h"

namespace thaw::detail::exported {

struct Instance {
  std::shared_ptr<const Program> program;
  /// For each of the program's weights.
  std::vector<at::Tensor> weights = {};
  std::vector<c10::intrusive_ptr<GradientMemory>> gradient_memory = {};
  /// For each of its modules. The root owns the others.
  std::vector<torch::nn::Module*> modules = {};
  std::vector<const HookSite*> hook_sites = {};
  at::Device device = at::kCPU;
  /// Of the weights that a survey reads.
  std::shared_ptr<HostCopies> host_copies = std::make_shared<HostCopies>();
};

}  // namespace thaw::detail::exported
