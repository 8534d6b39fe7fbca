// How thaw's functions take a model: eager or TorchScript, held in any way.
#pragma once

#include <concepts>
#include <memory>
#include <string>

#include <torch/nn/module.h>
#include <torch/nn/pimpl.h>

#include <thaw/core/api.h>

namespace torch::jit {
struct Module;
}

namespace thaw {

/// A reference to a module, made implicitly from a torch::nn::Module, a holder, a smart pointer or
/// a torch::jit::Module. It does not keep an eager module alive, which may therefore live on the
/// stack. It shares a TorchScript module, as a copy of the torch::jit::Module would.
class THAW_API ModuleRef {
 public:
  ModuleRef(const torch::nn::Module& module) : ModuleRef(&module) {}
  /// A null pointer or an empty holder is an error.
  ModuleRef(const torch::nn::Module* module);
  ModuleRef(const torch::jit::Module& module);
  template <class Impl>
  ModuleRef(const torch::nn::ModuleHolder<Impl>& holder)
      : ModuleRef(holder.is_empty() ? nullptr : holder.get()) {}
  template <std::derived_from<torch::nn::Module> Impl>
  ModuleRef(const std::shared_ptr<Impl>& module) : ModuleRef(module.get()) {}
  template <std::derived_from<torch::nn::Module> Impl>
  ModuleRef(const std::unique_ptr<Impl>& module) : ModuleRef(module.get()) {}

  /// Exactly one of these is not null.
  torch::nn::Module* eager() const { return eager_; }
  torch::jit::Module* script() const { return script_.get(); }

  /// Equal for all references to one module.
  const void* identity() const;
  bool operator==(const ModuleRef& other) const { return identity() == other.identity(); }

  /// The class as Python would name it: "Linear" for torch::nn::LinearImpl.
  std::string type_name() const;

  bool is_training() const;
  /// Sets the mode of the module and of all under it.
  void train(bool on = true) const;

 private:
  torch::nn::Module* eager_ = nullptr;
  std::shared_ptr<torch::jit::Module> script_;
};

}  // namespace thaw
