// The route to the children of a Sequential: the child's slot is wrapped.
#include "compat/slot.h"

#include "hooks/routes.h"

namespace thaw::detail {
namespace {

using Values = SlotValues;

/// A SlotValue can only be asked whether it is a given type, so hooks see into these.
template <class Visit>
bool visit_value(SlotValue& value, Visit& visit) {
  using at::Tensor;
  using Two = std::tuple<Tensor, Tensor>;
  return [&]<class... Types>(std::type_identity<std::tuple<Types...>>) {
    const auto open = [&](auto* held) {
      if (held != nullptr) visit_tensors(*held, visit);
      return held != nullptr;
    };
    return (open(value.try_get<Types>()) || ...);
  }(std::type_identity<std::tuple<Tensor, Tensors, Two, std::tuple<Tensor, Tensor, Tensor>,
                                  std::tuple<Tensor, Two>, std::pair<Tensor, Tensor>,
                                  std::optional<Tensor>, std::optional<Two>>>());
}

Tensors tensors_in(Values& values) {
  Tensors tensors;
  auto append = [&](const at::Tensor& tensor) { tensors.push_back(tensor); };
  for (auto& value : values) visit_value(value, append);
  return tensors;
}

size_t put_tensors(Values& values, const Tensors& tensors) {
  size_t count = 0;
  auto assign = [&](at::Tensor& place) {
    if (count < tensors.size()) place = tensors[count];
    ++count;
  };
  for (auto& value : values) visit_value(value, assign);
  return count;
}

OtherValues others_in(Values& values) {
  OtherValues others;
  for (auto& value : values) {
    const auto add = [&](auto* held) {
      if (held != nullptr) others.add(*held);
      return held != nullptr;
    };
    auto count = [&](const at::Tensor& /*tensor*/) { others.bytes += '.'; };
    const bool is_known = visit_value(value, count) || add(value.try_get<bool>()) ||
                          add(value.try_get<int>()) || add(value.try_get<int64_t>()) ||
                          add(value.try_get<float>()) || add(value.try_get<double>());
    others.is_opaque = others.is_opaque || !is_known;
  }
  return others;
}

class SlotInvocation final : public Invocation {
 public:
  static SlotValue call(const HookList& hooks, Values arguments, SlotForward forward) {
    if (!hooks.active()) return forward(std::move(arguments));
    const auto invocation =
        std::make_shared<SlotInvocation>(std::move(arguments), std::move(forward));
    hooks.run(invocation);
    return std::move(std::exchange(invocation->result_, {}).front());
  }

  SlotInvocation(Values arguments, SlotForward forward)
      : arguments_(std::move(arguments)), forward_(std::move(forward)) {}

  Tensors take_inputs() override {
    Tensors inputs = tensors_in(arguments_);
    put_tensors(arguments_, Tensors(inputs.size()));
    return inputs;
  }

  OtherValues other_arguments() override { return others_in(arguments_); }

  std::any result_form() override {
    const OtherValues others = others_in(result_);
    if (others.is_opaque || others.has_numbers) return {};
    Values form = result_;
    put_tensors(form, Tensors(tensors_in(form).size()));
    return form;
  }

  void assume_result_form(const std::any& form) override {
    result_ = std::any_cast<const Values&>(form);
  }

  Tensors run(const Tensors& inputs) override {
    Values arguments = arguments_;
    check_count("takes", inputs.size(), put_tensors(arguments, inputs));
    Values result;
    result.push_back(forward_(std::move(arguments)));
    Tensors outputs = tensors_in(result);
    if (!finished_) result_ = std::move(result);
    return outputs;
  }

  void finish(const Tensors& outputs) override {
    finished_ = true;
    if (result_.empty()) {
      if (outputs.size() != 1) refuse_skip();
      result_.emplace_back(at::Tensor());
    }
    check_count("returns", outputs.size(), put_tensors(result_, outputs));
  }

 private:
  Values arguments_;
  SlotForward forward_;
  Values result_;  // At most one.
  bool finished_ = false;
};

struct SlotState final : SlotWrapper, std::enable_shared_from_this<SlotState> {
  static std::shared_ptr<SlotState> of(torch::nn::AnyModule& slot) {
    return std::static_pointer_cast<SlotState>(wrapper_of(slot));
  }

  SlotValue forward(Values arguments, const SlotForward& original) override {
    return SlotInvocation::call(
        parent_hooks, std::move(arguments), [self = shared_from_this(), original](Values inner) {
          return SlotInvocation::call(self->child_hooks, std::move(inner), original);
        });
  }

  HookList child_hooks;
  HookList parent_hooks;
  std::weak_ptr<void> keeper;
};

/// Gives the slot back. A Sequential on the stack cannot be known to be alive, so it keeps its
/// wrapper, which then only passes calls on.
struct SlotKeeper {
  SlotKeeper(torch::nn::SequentialImpl& sequential, size_t slot)
      : parent(sequential.weak_from_this().lock()), index(slot) {}
  SlotKeeper(const SlotKeeper&) = delete;
  SlotKeeper& operator=(const SlotKeeper&) = delete;

  ~SlotKeeper() {
    const auto sequential = std::static_pointer_cast<torch::nn::SequentialImpl>(parent.lock());
    if (!sequential || index >= sequential->size()) return;
    auto& slot = sequential->begin()[static_cast<std::ptrdiff_t>(index)];
    if (const auto state = SlotState::of(slot); state && state->keeper.expired()) unwrap_slot(slot);
  }

  std::weak_ptr<torch::nn::Module> parent;
  size_t index;
};

}  // namespace

Site slot_site(torch::nn::SequentialImpl& parent, size_t index, SlotRole role) {
  auto& slot = parent.begin()[static_cast<std::ptrdiff_t>(index)];
  if (!wrapper_of(slot)) wrap_slot(slot, std::make_shared<SlotState>());
  const auto state = SlotState::of(slot);
  auto keeper = state->keeper.lock();
  if (!keeper) state->keeper = keeper = std::make_shared<SlotKeeper>(parent, index);
  auto* list = role == SlotRole::child ? &state->child_hooks : &state->parent_hooks;
  return {std::shared_ptr<HookList>(state, list), std::move(keeper)};
}

}  // namespace thaw::detail
