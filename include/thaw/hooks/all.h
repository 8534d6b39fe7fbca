// What the target thaw::hook_all includes ahead of each source file: from here on, TORCH_MODULE
// makes a hookable holder. Link that target rather than including this.
//
// libtorch's own modules are declared first, and so stay as they are.
//
// A holder may also be given a bare module: one from std::make_shared, or from code that is
// compiled without this. It is then viewed as the Hookable, whose forward notices and touches
// nothing beyond the bare class. So a program that has this only in part is harmless.
#pragma once

#include <algorithm>
#include <memory>
#include <string_view>
#include <type_traits>
#include <typeinfo>
#include <utility>

#include <torch/nn.h>

#include <thaw/compat/bare_casts.h>
#include <thaw/hooks/hookable.h>

namespace thaw::detail {

template <class T>
concept is_defined = requires { sizeof(T); };

template <class Result, class... Parameters>
consteval const char* signature_obstacle() {
  if (std::is_reference_v<Result> || std::is_const_v<Result>) {
    return "its forward returns a reference or a constant";
  }
  const bool are_defined = (is_defined<Parameters> && ...);
  return are_defined ? nullptr : "its forward takes a class that is only declared";
}

template <class Result, class Class, bool Noexcept, class... Parameters>
consteval const char* forward_obstacle(Result (Class::*)(Parameters...) noexcept(Noexcept)) {
  return Noexcept ? "its forward is noexcept" : signature_obstacle<Result, Parameters...>();
}
template <class Result, class Class, bool Noexcept, class... Parameters>
consteval const char* forward_obstacle(Result (Class::*)(Parameters...) const noexcept(Noexcept)) {
  return Noexcept ? "its forward is noexcept" : signature_obstacle<Result, Parameters...>();
}

/// Whether `name` is one of the words of `list`.
consteval bool is_listed(std::string_view name, std::string_view list) {
  for (size_t at = 0; at < list.size();) {
    const size_t end = std::min(list.find_first_of(" ,", at), list.size());
    if (list.substr(at, end - at) == name) return true;
    at = end + 1;
  }
  return false;
}

/// Why `Impl` cannot be made hookable, to follow "since". Null if it can.
template <class Impl, bool IsExcepted>
consteval const char* hook_obstacle() {
  if constexpr (IsExcepted) {
    return "THAW_HOOK_ALL_EXCEPT names it";
  } else if constexpr (!is_defined<Impl>) {
    return "its TORCH_MODULE stands before the definition of its class";
  } else if constexpr (!std::derived_from<Impl, torch::nn::Module>) {
    return "it is no torch::nn::Module";
  } else if constexpr (std::is_final_v<Impl> || std::is_abstract_v<Impl>) {
    return "its class is final or abstract";
  } else if constexpr (!requires { detail::signature_of(&Impl::forward); }) {
    return "it has no public forward, or several, or one that is a template. Name the one to hook "
           "with THAW_MODULE_WITH_SIGNATURE";
  } else if constexpr (!requires(torch::nn::Module* base) { static_cast<Impl*>(base); }) {
    return "torch::nn::Module is a virtual base of it";
  } else if constexpr (!requires(const Impl& impl, std::optional<at::Device> device) {
                         &Impl::clone;
                         { impl.clone(device) } -> std::same_as<std::shared_ptr<torch::nn::Module>>;
                       }) {
    return "its clone hides that of torch::nn::Module";
  } else {
    return forward_obstacle(&Impl::forward);
  }
}

template <class Bare>
class HookAllHolder : public torch::nn::ModuleHolder<Hookable<Bare>> {
 public:
  using torch::nn::ModuleHolder<Hookable<Bare>>::ModuleHolder;
  HookAllHolder() = default;
  template <std::derived_from<Bare> Class>
  HookAllHolder(std::shared_ptr<Class> module)
      : torch::nn::ModuleHolder<Hookable<Bare>>(std::reinterpret_pointer_cast<Hookable<Bare>>(
            std::shared_ptr<Bare>(std::move(module)))) {}

  operator torch::nn::ModuleHolder<Bare>() const {
    return this->is_empty() ? nullptr : std::shared_ptr<Bare>(this->ptr());
  }
};

template <class Impl, bool IsExcepted, bool = hook_obstacle<Impl, IsExcepted>() == nullptr>
struct HolderFor {
  using Type = HookAllHolder<Impl>;
  static inline const bool is_noted = note_hookable_class(typeid(Hookable<Impl>), typeid(Impl));
};
template <class Impl, bool IsExcepted>
struct HolderFor<Impl, IsExcepted, false> {
  using Type = torch::nn::ModuleHolder<Impl>;
  static constexpr const char* obstacle = hook_obstacle<Impl, IsExcepted>();
  static inline const bool is_noted = note_plain_class(typeid(Impl*), obstacle);
};

}  // namespace thaw::detail

#ifndef THAW_HOOK_ALL_EXCEPT
/// Define it as a string of the holders' names that are to stay as they are: "Block Head".
#define THAW_HOOK_ALL_EXCEPT ""
#endif

#define THAW_HOLDER_FOR(Name, ImplType) \
  ::thaw::detail::HolderFor<ImplType, ::thaw::detail::is_listed(#Name, THAW_HOOK_ALL_EXCEPT)>

#undef TORCH_MODULE_IMPL
// NOLINTBEGIN(bugprone-macro-parentheses)
#define TORCH_MODULE_IMPL(Name, ImplType)                              \
  class Name : public THAW_HOLDER_FOR(Name, ImplType)::Type {          \
    using ThawHolder = typename THAW_HOLDER_FOR(Name, ImplType)::Type; \
    [[maybe_unused]] static bool thaw_is_noted() {                     \
      return THAW_HOLDER_FOR(Name, ImplType)::is_noted;                \
    }                                                                  \
                                                                       \
   public:                                                             \
    using ThawHolder::ThawHolder;                                      \
    using Impl [[maybe_unused]] = typename ThawHolder::ContainedType;  \
  }
// NOLINTEND(bugprone-macro-parentheses)
