// What the target thaw::hook_all includes ahead of each source file: from here on, TORCH_MODULE
// makes a hookable holder. Link that target rather than including this.
//
// libtorch's own modules are declared first, and so stay as they are.
//
// A holder may also be given a bare module: one from std::make_shared, or from code that is
// compiled without this. It is then viewed as the Hookable, whose forward notices and touches
// nothing beyond the bare class. So a program that has this only in part is harmless.
#pragma once

#include <memory>
#include <type_traits>
#include <typeinfo>

#include <torch/nn.h>

#include <thaw/compat/bare_casts.h>
#include <thaw/hooks/hookable.h>

namespace thaw::detail {

template <class Result, class Class, class... Parameters>
Result result_of(Result (Class::*)(Parameters...));
template <class Result, class Class, class... Parameters>
Result result_of(Result (Class::*)(Parameters...) const);

/// Why `Impl` cannot be made hookable, to follow "since". Null if it can.
template <class Impl>
consteval const char* hook_obstacle() {
  if constexpr (!requires { sizeof(Impl); }) {
    return "its TORCH_MODULE stands before the definition of its class";
  } else if constexpr (!std::derived_from<Impl, torch::nn::Module>) {
    return "it is no torch::nn::Module";
  } else if constexpr (std::is_final_v<Impl> || std::is_abstract_v<Impl>) {
    return "its class is final or abstract";
  } else if constexpr (!requires { detail::signature_of(&Impl::forward); }) {
    return "it has no public forward, or several, or one that is a template. Name the one to hook "
           "with THAW_MODULE_WITH_SIGNATURE";
  } else if constexpr (std::is_reference_v<decltype(detail::result_of(&Impl::forward))> ||
                       std::is_const_v<decltype(detail::result_of(&Impl::forward))>) {
    return "its forward returns a reference or a constant";
  } else {
    return nullptr;
  }
}

template <class Bare>
class HookAllHolder : public torch::nn::ModuleHolder<Hookable<Bare>> {
 public:
  using torch::nn::ModuleHolder<Hookable<Bare>>::ModuleHolder;
  HookAllHolder() = default;
  // NOLINTNEXTLINE(performance-unnecessary-value-param): it must match as well as the inherited
  // ones.
  HookAllHolder(std::shared_ptr<Bare> module)
      : torch::nn::ModuleHolder<Hookable<Bare>>(
            std::reinterpret_pointer_cast<Hookable<Bare>>(module)) {}
};

template <class Impl, bool = hook_obstacle<Impl>() == nullptr>
struct HolderFor {
  using Type = HookAllHolder<Impl>;
  static inline const bool is_noted = note_hookable_class(typeid(Hookable<Impl>), typeid(Impl));
};
template <class Impl>
struct HolderFor<Impl, false> {
  using Type = torch::nn::ModuleHolder<Impl>;
  static constexpr const char* obstacle = hook_obstacle<Impl>();
  static inline const bool is_noted = note_plain_class(typeid(Impl*), obstacle);
};

}  // namespace thaw::detail

#undef TORCH_MODULE_IMPL
#define TORCH_MODULE_IMPL(Name, ImplType)                                  \
  class Name : public ::thaw::detail::HolderFor<ImplType>::Type {          \
    using ThawHolder = typename ::thaw::detail::HolderFor<ImplType>::Type; \
    [[maybe_unused]] static bool thaw_is_noted() {                         \
      return ::thaw::detail::HolderFor<ImplType>::is_noted;                \
    }                                                                      \
                                                                           \
   public:                                                                 \
    using ThawHolder::ThawHolder;                                          \
    using Impl [[maybe_unused]] = typename ThawHolder::ContainedType;      \
  }
