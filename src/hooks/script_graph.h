// A copy of a TorchScript method, with taps around the calls of chosen submodules.
#pragma once

#include <map>

#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/api/module.h>

#include "hooks/hook_list.h"

namespace thaw::detail {

using ScriptHooks = std::map<const c10::ivalue::Object*, std::shared_ptr<HookList>>;

class TappedMethod {
 public:
  TappedMethod(const torch::jit::Module& root, const torch::jit::GraphFunction& method,
               const ScriptHooks& hooks);

  void run(torch::jit::Stack& stack);

 private:
  std::vector<std::shared_ptr<HookList>> taps_;
  std::unique_ptr<torch::jit::GraphFunction> function_;
};

}  // namespace thaw::detail
