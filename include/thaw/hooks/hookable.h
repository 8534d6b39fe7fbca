// Making a module of your own hookable: write THAW_MODULE(Block) in place of TORCH_MODULE(Block).
//
// The holder then contains a Hookable<BlockImpl>, which derives from BlockImpl and wraps its
// forward. Since forward is not virtual, a call through a plain BlockImpl bypasses the hooks. To
// call a block out of a ModuleList, write list[i]->as<Block>() or list->at<Block::Impl>(i).
#pragma once

#include <concepts>
#include <utility>

#include <torch/nn/cloneable.h>
#include <torch/nn/module.h>
#include <torch/nn/pimpl.h>

#include <thaw/compat/bare_class.h>
#include <thaw/compat/clone.h>
#include <thaw/compat/has_forward.h>
#include <thaw/hooks/invocation.h>

namespace thaw {
namespace detail {

template <class Self>
struct AlreadyHookOwner {};

/// Everything about a hookable `Self` but the declaration of its forward.
template <class Self, class Base>
class WithHooks : public Base,
                  public std::conditional_t<std::derived_from<Base, HookOwner>,
                                            AlreadyHookOwner<Self>, HookOwner> {
 public:
  using Base::Base;
  WithHooks() = default;
  explicit WithHooks(Base&& module) : Base(std::move(module)) {}
  explicit WithHooks(const Base& module) : Base(module) {}

  const HookSite& thaw_hook_site() const override { return thaw_site_; }

  std::shared_ptr<torch::nn::Module> clone(
      const std::optional<at::Device>& device = std::nullopt) const override {
    using Clone = decltype(&Base::clone);
    if constexpr (std::is_same_v<Clone,
                                 std::shared_ptr<torch::nn::Module> (torch::nn::Cloneable<Base>::*)(
                                     const std::optional<at::Device>&) const>) {
      // In its final place, since reset() may keep a pointer to the module.
      const auto copy = std::make_shared<Self>(static_cast<const Base&>(*this));
      const auto reset = [&] { static_cast<torch::nn::Cloneable<Base>&>(*copy).reset(); };
      return deepen_copy(*this, *copy, reset, device) ? copy : Base::clone(device);
    } else {
      auto copy = Base::clone(device);
      if constexpr (!std::is_same_v<Clone, decltype(&torch::nn::Module::clone)> &&
                    std::is_move_constructible_v<Base>) {
        // A class that thaw::hook_all has wrapped never agreed to be moved.
        auto* bare = dynamic_cast<Base*>(copy.get());
        if (bare != nullptr && bare_class_of(typeid(Self)) == nullptr) {
          return std::make_shared<Self>(std::move(*bare));
        }
      }
      return copy;
    }
  }

 protected:
  /// False for a bare `Base` that thaw::hook_all views as this class, and that has no site.
  bool thaw_is_whole() const {
    const torch::nn::Module& module = *this;
    return &typeid(module) == &typeid(Self) || hook_site_of(module) == &thaw_site_;
  }

  template <class Result, class... Parameters>
  Result thaw_call(auto forward, std::type_identity_t<Parameters>&&... arguments) {
    if (!thaw_is_whole() || thaw_site_.idle()) [[likely]] {
      return forward(std::forward<Parameters>(arguments)...);
    }
    return thaw_call_hooked<Result, Parameters...>(forward, std::forward<Parameters>(arguments)...);
  }

 private:
  template <class Result, class... Parameters>
  [[gnu::noinline]] Result thaw_call_hooked(auto forward,
                                            std::type_identity_t<Parameters>&&... arguments) {
    auto invocation = std::make_shared<TypedInvocation<Result, decltype(forward), Parameters...>>(
        forward, std::forward<Parameters>(arguments)...);
    invocation->owner = torch::nn::Module::weak_from_this().lock();
    thaw_site_.run(invocation);
    return invocation->take_result();
  }

  HookSite thaw_site_{*this, typeid(Base)};
};

template <class Result, class Class, class... Parameters>
auto signature_of(Result (Class::*)(Parameters...))
    -> std::remove_cvref_t<Result> (*)(Parameters...);
template <class Result, class Class, class... Parameters>
auto signature_of(Result (Class::*)(Parameters...) const)
    -> std::remove_cvref_t<Result> (*)(Parameters...);

template <class Impl>
struct ForwardSignature {
  static_assert(sizeof(Impl) == 0,
                "THAW_MODULE needs a class with exactly one public forward that is not a template. "
                "To hook one of several, name it: "
                "THAW_MODULE_WITH_SIGNATURE(Block, torch::Tensor(const torch::Tensor&));");
  using Type = void();
};
template <class Impl>
  requires requires { detail::signature_of(&Impl::forward); }
struct ForwardSignature<Impl> {
  using Type = std::remove_pointer_t<decltype(detail::signature_of(&Impl::forward))>;
};

/// A forward that takes only the leading parameters and leaves the rest at their defaults, or that
/// is const. Its reference qualifiers hide it from AnyModule, which must find one plain forward.
template <class Self, class Impl, class Result, class Parameters, class Leading>
struct ShortForward;
template <class Self, class Impl, class Result, class Parameters, size_t... Leading>
struct ShortForward<Self, Impl, Result, Parameters, std::index_sequence<Leading...>> {
  template <size_t Index>
  using ThawParameter = std::tuple_element_t<Index, Parameters>;
  template <class Object>
  static constexpr bool thaw_can_call =
      requires(Object& impl) { impl.forward(std::declval<ThawParameter<Leading>>()...); };
  static constexpr bool thaw_is_short = sizeof...(Leading) < std::tuple_size_v<Parameters>;

  Result forward(ThawParameter<Leading>... arguments) &
    requires(thaw_is_short && thaw_can_call<Impl>)
  {
    return thaw_short_call(std::forward<ThawParameter<Leading>>(arguments)...);
  }
  Result forward(ThawParameter<Leading>... arguments) &&
    requires(thaw_is_short && thaw_can_call<Impl>)
  {
    return thaw_short_call(std::forward<ThawParameter<Leading>>(arguments)...);
  }
  Result forward(ThawParameter<Leading>... arguments) const&
    requires thaw_can_call<const Impl>
  {
    return thaw_short_call(std::forward<ThawParameter<Leading>>(arguments)...);
  }

 private:
  Result thaw_short_call(ThawParameter<Leading>&&... arguments) const {
    auto& self = const_cast<Self&>(static_cast<const Self&>(*this));
    if (!self.thaw_is_whole()) {  // It may be of a subclass, whose forward is virtual.
      return static_cast<Impl&>(self).forward(std::forward<ThawParameter<Leading>>(arguments)...);
    }
    return self.template thaw_forward<ThawParameter<Leading>...>(
        std::forward<ThawParameter<Leading>>(arguments)...);
  }
};

template <class Self, class Impl, class Result, class Parameters,
          class Counts = std::make_index_sequence<std::tuple_size_v<Parameters> + 1>>
struct ShortForwards;
template <class Self, class Impl, class Result, class Parameters, size_t... Counts>
struct ShortForwards<Self, Impl, Result, Parameters, std::index_sequence<Counts...>>
    : ShortForward<Self, Impl, Result, Parameters, std::make_index_sequence<Counts>>... {
  using ShortForward<Self, Impl, Result, Parameters, std::make_index_sequence<Counts>>::forward...;
};

}  // namespace detail

/// `Impl` with a forward that runs hooks. It has the same constructors, parameters and name. With
/// no hook on it, a call costs a few more loads and branches. Clones are hookable and have no
/// hooks.
template <class Impl, class Signature = typename detail::ForwardSignature<Impl>::Type>
class Hookable;

template <class Impl, class Result, class... Parameters>
class Hookable<Impl, Result(Parameters...)>
    : public detail::WithHooks<Hookable<Impl, Result(Parameters...)>, Impl>,
      public detail::ShortForwards<Hookable<Impl, Result(Parameters...)>, Impl, Result,
                                   std::tuple<Parameters...>> {
 public:
  using detail::WithHooks<Hookable, Impl>::WithHooks;
  using Impl::operator=;
  using detail::ShortForwards<Hookable, Impl, Result, std::tuple<Parameters...>>::forward;

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Woverloaded-virtual"  // Where that of `Impl` is virtual and const.
  Result forward(Parameters... arguments) {            // NOLINT(modernize-use-override)
    if constexpr (requires(const Impl& impl) { impl.forward(std::declval<Parameters>()...); }) {
      const Impl& bare = *this;
      if (!this->thaw_is_whole()) return bare.forward(std::forward<Parameters>(arguments)...);
    }
    return thaw_forward<Parameters...>(std::forward<Parameters>(arguments)...);
  }
#pragma GCC diagnostic pop

 private:
  template <class, class, class, class, class>
  friend struct detail::ShortForward;

  template <class... Given>
  Result thaw_forward(std::type_identity_t<Given>&&... arguments) {
    const auto bare = [impl = static_cast<Impl*>(this)](Given&&... given) -> Result {
      return impl->Impl::forward(std::forward<Given>(given)...);
    };
    return this->template thaw_call<Result, Given...>(bare, std::forward<Given>(arguments)...);
  }
};

/// Whether a hook or probe is on this hookable module now. For a forward that has a faster way
/// when nobody is looking.
inline bool is_hooked(const detail::HookOwner& module) {
  const detail::HookSite& site = module.thaw_hook_site();
  return !site.idle() && site.interest() != detail::Interest::none;
}

template <std::derived_from<detail::HookOwner> Impl>
bool is_hooked(const torch::nn::ModuleHolder<Impl>& module) {
  return detail::hook_site_of(*module) != nullptr && is_hooked(*module);
}

}  // namespace thaw

/// Declares the holder `Name` for `NameImpl`, as TORCH_MODULE does, and makes it hookable.
#define THAW_MODULE(Name) THAW_HOLDER(Name, ::thaw::Hookable<Name##Impl>)

/// For a forward that is overloaded or a template: the holder offers the one named.
#define THAW_MODULE_WITH_SIGNATURE(Name, ...) \
  THAW_HOLDER(Name, ::thaw::Hookable<Name##Impl, __VA_ARGS__>)

/// Declares the holder `Name` for any Hookable, as TORCH_MODULE_IMPL does.
#define THAW_HOLDER(Name, ...)                                  \
  class Name : public ::torch::nn::ModuleHolder<__VA_ARGS__> {  \
   public:                                                      \
    using ::torch::nn::ModuleHolder<__VA_ARGS__>::ModuleHolder; \
    using Impl [[maybe_unused]] = __VA_ARGS__;                  \
  }
