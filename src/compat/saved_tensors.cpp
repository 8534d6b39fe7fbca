#include "compat/saved_tensors.h"

#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/saved_variable_hooks.h>

#include "core/messages.h"

namespace thaw::detail {
namespace {

using torch::autograd::Engine;
using torch::autograd::variable_list;

struct SavedTensorCatcher {
  SavedTensors caught;
  std::function<void()> before_use;
  bool (*is_exempt)();
};

thread_local SavedTensorCatcher* current_catcher = nullptr;

class CatchingHooks final : public torch::autograd::SavedVariableHooks {
 public:
  void call_pack_hook(const at::Tensor& tensor) override {
    saved_ = std::make_shared<SavedTensor>(
        SavedTensor{tensor.tensor_data(), tensor._version(), tensor.requires_grad()});
    before_use_ = current_catcher->before_use;
    current_catcher->caught.push_back(saved_);
  }

  at::Tensor call_unpack_hook() override {
    if (before_use_) before_use_();
    // Autograd leaves this check to the hooks.
    if (saved_->value._version() != saved_->version) {
      fail("recompute", "a tensor of shape ", saved_->value.sizes(),
           " that the backward pass needs has been modified in place.");
    }
    return saved_->value;
  }

 private:
  std::shared_ptr<SavedTensor> saved_;
  std::function<void()> before_use_;
};

class CatchingEngine final : public Engine {
 public:
  static Engine& instance() {
    static CatchingEngine engine;
    return engine;
  }

  ~CatchingEngine() override { stop(); }

  /// Only the first engine to run gets threads for the devices, and that may have been libtorch's.
  variable_list execute(const torch::autograd::edge_list& roots, const variable_list& inputs,
                        bool keep_graph, bool create_graph, bool accumulate_grad,
                        const torch::autograd::edge_list& outputs) override {
    return get_base_engine().execute(roots, inputs, keep_graph, create_graph, accumulate_grad,
                                     outputs);
  }

  std::unique_ptr<torch::autograd::SavedVariableHooks> get_default_saved_variable_hooks() override {
    if (current_catcher == nullptr || current_catcher->is_exempt()) return nullptr;
    return std::make_unique<CatchingHooks>();
  }
};

void install_catching_engine() {
  if (&Engine::get_default_engine() == &Engine::get_base_engine()) {
    torch::autograd::set_default_engine_stub(&CatchingEngine::instance);
  }
  if (&Engine::get_default_engine() != &CatchingEngine::instance()) {
    fail("recompute", "this process has an autograd engine of its own, which thaw does not ",
         "replace. If it is Python's, use torch.utils.checkpoint.");
  }
}

}  // namespace

SavedTensors catch_saved_tensors(c10::function_ref<void()> code,
                                 const std::function<void()>& before_use, bool (*is_exempt)()) {
  install_catching_engine();
  SavedTensorCatcher catcher{.before_use = before_use, .is_exempt = is_exempt};
  auto* outer = std::exchange(current_catcher, &catcher);
  const auto stop = c10::make_scope_exit([&] { current_catcher = outer; });
  code();
  return std::move(catcher.caught);
}

bool is_catching_saved_tensors() { return current_catcher != nullptr; }

}  // namespace thaw::detail
