// The route to the children of a Sequential: a stand-in takes the child's AnyModule slot.
#include "core/private_member.h"
#include "hooks/routes.h"

namespace thaw::detail {

struct AnyModuleContent {
  friend auto member_pointer(AnyModuleContent tag);
};
template struct PrivateMember<AnyModuleContent, &torch::nn::AnyModule::content_>;

namespace {

using torch::nn::AnyModulePlaceholder;
using torch::nn::AnyValue;
using Values = std::vector<AnyValue>;

std::unique_ptr<AnyModulePlaceholder>& content_of(torch::nn::AnyModule& slot) {
  return slot.*member_pointer(AnyModuleContent{});
}

/// An AnyValue can only be asked whether it is a given type, so hooks see into these.
template <class Visit>
bool visit_value(AnyValue& value, Visit& visit) {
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
  using Forward = std::function<AnyValue(Values)>;

  static AnyValue call(const HookList& hooks, Values arguments, Forward forward) {
    if (!hooks.active()) return forward(std::move(arguments));
    const auto invocation =
        std::make_shared<SlotInvocation>(std::move(arguments), std::move(forward));
    hooks.run(invocation);
    return std::move(std::exchange(invocation->result_, {}).front());
  }

  SlotInvocation(Values arguments, Forward forward)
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
  Forward forward_;
  Values result_;  // At most one.
  bool finished_ = false;
};

struct SlotState {
  std::unique_ptr<AnyModulePlaceholder> original;
  HookList child_hooks;
  HookList parent_hooks;
  std::weak_ptr<void> keeper;
};

/// libtorch prints this name if Sequential::at<T> meets the stand-in.
class HookedSlot_UseIndexThenAs final : public AnyModulePlaceholder {
 public:
  explicit HookedSlot_UseIndexThenAs(std::shared_ptr<SlotState> shared)
      : AnyModulePlaceholder(typeid(HookedSlot_UseIndexThenAs)), state(std::move(shared)) {}

  AnyValue forward(Values&& arguments) override {
    const auto kept = state;  // A hook that removes itself destroys this object.
    return SlotInvocation::call(kept->parent_hooks, std::move(arguments), [kept](Values outer) {
      return SlotInvocation::call(kept->child_hooks, std::move(outer), [kept](Values inner) {
        return kept->original->forward(std::move(inner));
      });
    });
  }

  std::shared_ptr<torch::nn::Module> ptr() override { return state->original->ptr(); }

  std::unique_ptr<AnyModulePlaceholder> copy() const override {
    return std::make_unique<HookedSlot_UseIndexThenAs>(state);
  }

  std::unique_ptr<AnyModulePlaceholder> clone_module(
      std::optional<at::Device> device) const override {
    return state->original->clone_module(device);
  }

  std::shared_ptr<SlotState> state;
};

using StandIn = HookedSlot_UseIndexThenAs;

/// Gives the slot back. A Sequential on the stack cannot be known to be alive, so it keeps its
/// stand-in, which then only passes calls on.
struct SlotKeeper {
  SlotKeeper(torch::nn::SequentialImpl& sequential, size_t slot)
      : parent(sequential.weak_from_this().lock()), index(slot) {}
  SlotKeeper(const SlotKeeper&) = delete;
  SlotKeeper& operator=(const SlotKeeper&) = delete;

  ~SlotKeeper() {
    const auto sequential = std::static_pointer_cast<torch::nn::SequentialImpl>(parent.lock());
    if (!sequential || index >= sequential->size()) return;
    auto& content = content_of(sequential->begin()[static_cast<std::ptrdiff_t>(index)]);
    const auto* stand_in = dynamic_cast<StandIn*>(content.get());
    if (stand_in != nullptr && stand_in->state->keeper.expired())
      content = stand_in->state->original->copy();
  }

  std::weak_ptr<torch::nn::Module> parent;
  size_t index;
};

}  // namespace

Site slot_site(torch::nn::SequentialImpl& parent, size_t index, SlotRole role) {
  auto& content = content_of(parent.begin()[static_cast<std::ptrdiff_t>(index)]);
  if (dynamic_cast<StandIn*>(content.get()) == nullptr) {
    auto fresh = std::make_shared<SlotState>();
    fresh->original = std::move(content);
    content = std::make_unique<StandIn>(std::move(fresh));
  }
  const auto state = static_cast<StandIn&>(*content).state;
  auto keeper = state->keeper.lock();
  if (!keeper) state->keeper = keeper = std::make_shared<SlotKeeper>(parent, index);
  auto* list = role == SlotRole::child ? &state->child_hooks : &state->parent_hooks;
  return {std::shared_ptr<HookList>(state, list), std::move(keeper)};
}

}  // namespace thaw::detail
