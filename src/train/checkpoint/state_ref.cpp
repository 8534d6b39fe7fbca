#include <memory>
#include <variant>

#include <ATen/core/grad_mode.h>
#include <ATen/ops/scalar_tensor.h>

#include <thaw/train/state_ref.h>

#include "compat/members.h"
#include "core/messages.h"
#include "train/checkpoint/module_state.h"
#include "train/checkpoint/parts.h"

namespace thaw {
namespace {

class TensorState final : public Stateful {
 public:
  explicit TensorState(at::Tensor* tensor) : tensor_(tensor) {}

  StateDict state_dict() const override { return {{"value", *tensor_}}; }

  Commit prepare_load(const StateDict& saved) override {
    if (!tensor_->defined()) detail::fail("Checkpointer", "the tensor to load into is undefined.");
    if (const auto difference = detail::find_model_difference(saved, state_dict())) {
      detail::fail("Checkpointer", "it is another tensor: ", *difference, ".");
    }
    return [target = *tensor_, value = saved.at("value")] {
      const at::NoGradGuard no_grad;
      target.copy_(value);
    };
  }

 private:
  at::Tensor* tensor_;
};

/// The counters of libtorch's schedulers, which it keeps private and does not save.
/// Each field is saved as a float64, which holds any of these types exactly.
class SchedulerState final : public Stateful {
 public:
  explicit SchedulerState(detail::SchedulerFields fields) : fields_(std::move(fields)) {}

  StateDict state_dict() const override {
    StateDict saved;
    for (const auto& [name, field] : fields_) {
      const double value = std::visit([](const auto* number) -> double { return *number; }, field);
      saved.insert(name, at::scalar_tensor(value, at::kDouble));
    }
    return saved;
  }

  Commit prepare_load(const StateDict& saved) override {
    std::map<std::string, double> values;
    for (const auto& [name, _] : fields_) {
      const auto* value = saved.find(name);
      if (value == nullptr || value->numel() != 1) {
        detail::fail("Checkpointer", "it is from another kind of scheduler, which has no ",
                     detail::quote(name), ".");
      }
      values[name] = value->item<double>();
    }
    return [fields = fields_, values] {
      for (const auto& [name, field] : fields) {
        const double value = values.at(name);
        std::visit([&]<class Number>(Number* number) { *number = static_cast<Number>(value); },
                   field);
      }
    };
  }

 private:
  detail::SchedulerFields fields_;
};

}  // namespace

bool detail::is_scheduler_state(const Stateful& state) {
  return dynamic_cast<const SchedulerState*>(&state) != nullptr;
}

StateRef::StateRef(Stateful* state) : state_(std::shared_ptr<void>(), not_null(state)) {}

StateRef::StateRef(torch::optim::LRScheduler* scheduler)
    : state_(std::make_shared<SchedulerState>(detail::fields_of(*not_null(scheduler)))) {}

StateRef::StateRef(torch::optim::ReduceLROnPlateauScheduler* scheduler)
    : state_(std::make_shared<SchedulerState>(detail::fields_of(*not_null(scheduler)))) {}

StateRef::StateRef(at::Tensor* tensor) : state_(std::make_shared<TensorState>(not_null(tensor))) {}

std::shared_ptr<Stateful> StateRef::module_state(const ModuleRef& model) {
  return std::make_shared<detail::ModuleState>(model);
}

}  // namespace thaw
