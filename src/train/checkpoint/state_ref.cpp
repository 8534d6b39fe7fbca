#include <ATen/core/grad_mode.h>

#include <thaw/train/state_ref.h>

#include "core/messages.h"
#include "train/checkpoint/module_state.h"
#include "train/checkpoint/scheduler_state.h"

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

}  // namespace

StateRef::StateRef(Stateful* state) : state_(std::shared_ptr<void>(), not_null(state)) {}

StateRef::StateRef(torch::optim::LRScheduler* scheduler)
    : state_(detail::scheduler_state(*not_null(scheduler))) {}

StateRef::StateRef(torch::optim::ReduceLROnPlateauScheduler* scheduler)
    : state_(detail::scheduler_state(*not_null(scheduler))) {}

StateRef::StateRef(at::Tensor* tensor) : state_(std::make_shared<TensorState>(not_null(tensor))) {}

std::shared_ptr<Stateful> StateRef::module_state(const ModuleRef& model) {
  return std::make_shared<detail::ModuleState>(model);
}

}  // namespace thaw
