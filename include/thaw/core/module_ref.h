// How thaw's functions take a model: eager or TorchScript, held in any way.
#pragma once

#include <concepts>
#include <memory>
#include <string>
#include <string_view>

#include <torch/nn/module.h>
#include <torch/nn/pimpl.h>

#include <thaw/core/api.h>

namespace torch::jit {
struct Module;
}

namespace thaw {

namespace detail {

// `Model` is deduced from a forwarding reference, so it is no reference if it is a temporary.

template <class Model>
concept dies_with_call =
    std::derived_from<Model, torch::nn::Module> || requires { typename Model::deleter_type; };

template <class Model>
concept shares_eager_module =
    requires { typename Model::ContainedType; } || requires { typename Model::weak_type; };

}  // namespace detail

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

/// A ModuleRef that will be used after the call that is given it, and so takes no temporary model.
/// One that is a module or a unique_ptr does not compile, and a holder or shared_ptr whose module
/// has no other owner is an error. So is a later use of any model that has been destroyed.
class THAW_API StoredModuleRef : public ModuleRef {
 public:
  template <std::convertible_to<ModuleRef> Model>
    requires(!detail::dies_with_call<Model> &&
             !std::same_as<std::remove_cvref_t<Model>, StoredModuleRef>)
  // NOLINTNEXTLINE(bugprone-forwarding-reference-overload)
  StoredModuleRef(Model&& model) : ModuleRef(model), life_(watch_life()) {
    if constexpr (detail::shares_eager_module<Model>) check_has_other_owner();
  }

  template <std::convertible_to<ModuleRef> Model>
    requires detail::dies_with_call<Model>
  StoredModuleRef(Model&& temporary_model_must_be_kept_in_a_variable) = delete;

  /// An error from `caller` if the model has been destroyed.
  void check_alive(std::string_view caller) const;

 private:
  void check_has_other_owner() const;
  std::weak_ptr<const void> watch_life() const;

  std::weak_ptr<const void> life_;
};

}  // namespace thaw
