// What a hookable module hands to the hooks' machinery. Nothing here is for direct use.
#pragma once

#include <any>
#include <atomic>
#include <memory>
#include <string>
#include <typeinfo>
#include <variant>

#include <torch/nn/module.h>

#include <thaw/core/api.h>
#include <thaw/hooks/tensors.h>
#include <thaw/hooks/values.h>

namespace thaw::detail {

class HookList;

/// The most that any hook on a module asks for.
enum class Interest {
  none,
  incidental,  ///< It does without the calls that a faster way leaves out.
  values,
  gradients,
  edits,
};

/// One call of a forward, with its types erased.
class THAW_API Invocation {
 public:
  virtual ~Invocation() = default;

  /// Once, at the start. Whoever keeps the call then does not keep its tensors alive.
  virtual Tensors take_inputs() = 0;
  virtual OtherValues other_arguments() = 0;
  /// Whether it can change a variable of its caller, which a later run must not.
  virtual bool takes_mutable_reference() const { return false; }

  /// Runs the forward with `inputs` in place of its own. May be called again, even after finish().
  virtual Tensors run(const Tensors& inputs) = 0;
  /// Settles the result: that of the latest run, if any, with `outputs` in place of its tensors.
  virtual void finish(const Tensors& outputs) = 0;

  /// The result of the latest run without its tensors. Empty if it holds anything else.
  virtual std::any result_form() = 0;
  /// Gives a call that does not run the form of another's result.
  virtual void assume_result_form(const std::any& form) = 0;

  std::string name;                          ///< Of the module, for errors.
  std::shared_ptr<torch::nn::Module> owner;  ///< Keeps the module alive for a later run.

 protected:
  void check_count(const char* role, size_t given, size_t places) const;
  [[noreturn]] void refuse_skip() const;
};

/// The hooks of one module. A copy of a module starts without any.
class THAW_API HookSite {
 public:
  /// Also names the module after `type`, as it would be named without its wrapper.
  HookSite(torch::nn::Module& module, const std::type_info& type);
  HookSite(const HookSite&);
  // NOLINTNEXTLINE(bugprone-unhandled-self-assignment)
  HookSite& operator=(const HookSite&) { return *this; }

  bool idle() const { return !active_->load(std::memory_order_relaxed); }
  Interest interest() const;
  const std::shared_ptr<HookList>& list() const { return list_; }
  /// Runs the call through the hooks and finishes it.
  void run(const std::shared_ptr<Invocation>& invocation) const;

 private:
  std::shared_ptr<HookList> list_;
  const std::atomic<bool>* active_;
};

/// The base by which a hookable module is recognised.
class THAW_API HookOwner {
 public:
  virtual const HookSite& thaw_hook_site() const = 0;

 protected:
  ~HookOwner() = default;
};

/// Null unless it is hookable.
THAW_API const HookSite* hook_site_of(const torch::nn::Module& module);

/// For hooks/all.h, at start-up. `pointer` points to the class, which may be incomplete.
THAW_API bool note_hookable_class(const std::type_info& hookable,
                                  const std::type_info& bare) noexcept;
THAW_API bool note_plain_class(const std::type_info& pointer, const char* obstacle) noexcept;

/// A container claims to be copyable whatever it holds.
template <class Value>
constexpr bool is_copyable() {
  if constexpr (std::ranges::range<Value> && requires { typename Value::allocator_type; }) {
    return std::is_copy_constructible_v<Value> && is_copyable<typename Value::value_type>();
  } else {
    return std::is_copy_constructible_v<Value>;
  }
}

/// Arguments are copied, so that the call can be run again, unless a copy would change its meaning.
template <class Parameter, class Value = std::remove_cvref_t<Parameter>>
using Stored = std::conditional_t<std::is_same_v<Parameter, Value&> ||
                                      (std::is_lvalue_reference_v<Parameter> &&
                                       (std::is_polymorphic_v<Value> || !is_copyable<Value>())),
                                  Parameter, Value>;

template <class Result, class Forward, class... Parameters>
class TypedInvocation final : public Invocation {
  using Arguments = std::tuple<Stored<Parameters>...>;
  using Value = std::conditional_t<std::is_void_v<Result>, std::monostate, Result>;

 public:
  explicit TypedInvocation(Forward forward, Parameters&&... arguments)
      : forward_(std::move(forward)), arguments_(std::forward<Parameters>(arguments)...) {}

  Tensors take_inputs() override {
    return takes_mutable_reference() ? collect_tensors(arguments_) : take_tensors(arguments_);
  }

  OtherValues other_arguments() override {
    OtherValues values{.is_opaque = takes_mutable_reference()};
    values.add(arguments_);
    return values;
  }

  bool takes_mutable_reference() const override {
    return (std::is_same_v<Parameters, std::remove_cvref_t<Parameters>&> || ...);
  }

  Tensors run(const Tensors& inputs) override {
    using Source =
        std::conditional_t<std::is_copy_constructible_v<Arguments>, const Arguments&, Arguments&&>;
    Arguments arguments(static_cast<Source>(arguments_));
    check_count("takes", inputs.size(), assign_tensors(arguments, inputs));
    Value value = call(std::move(arguments));
    Tensors outputs = collect_tensors(value);
    if (!finished_) result_.emplace(std::move(value));
    return outputs;
  }

  void finish(const Tensors& outputs) override {
    finished_ = true;
    if constexpr (std::is_default_constructible_v<Value>) {
      if (!result_) result_.emplace();
    }
    if (!result_) refuse_skip();
    check_count("returns", outputs.size(), assign_tensors(*result_, outputs));
  }

  std::any result_form() override {
    if constexpr (std::is_copy_constructible_v<Value>) {
      OtherValues values;
      values.add(*result_);
      if (values.is_opaque || values.has_numbers) return {};
      Value form = *result_;
      take_tensors(form);
      return form;
    }
    return {};
  }

  void assume_result_form([[maybe_unused]] const std::any& form) override {
    if constexpr (std::is_copy_constructible_v<Value>) {
      result_.emplace(std::any_cast<const Value&>(form));
    }
  }

  /// Leaves nothing behind: whoever keeps the call must not keep its autograd graph alive.
  Result take_result() {
    Value value = std::move(*result_);
    result_.reset();
    return static_cast<Result>(std::move(value));
  }

 private:
  Value call(Arguments&& arguments) {
    if constexpr (std::is_void_v<Result>) {
      std::apply(forward_, std::move(arguments));
      return {};
    } else {
      return std::apply(forward_, std::move(arguments));
    }
  }

  Forward forward_;
  Arguments arguments_;
  std::optional<Value> result_;
  bool finished_ = false;
};

}  // namespace thaw::detail
