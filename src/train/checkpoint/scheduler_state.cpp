#include "train/checkpoint/scheduler_state.h"

#include <variant>

#include <ATen/ops/scalar_tensor.h>
#include <torch/optim/schedulers/lr_scheduler.h>
#include <torch/optim/schedulers/reduce_on_plateau_scheduler.h>

#include "core/messages.h"
#include "core/private_member.h"

namespace thaw::detail {

using PlateauScheduler = torch::optim::ReduceLROnPlateauScheduler;

struct SchedulerSteps {
  friend auto member_pointer(SchedulerSteps tag);
};
template struct PrivateMember<SchedulerSteps, &torch::optim::LRScheduler::step_count_>;

struct PlateauBest {
  friend auto member_pointer(PlateauBest tag);
};
template struct PrivateMember<PlateauBest, &PlateauScheduler::best>;

struct PlateauBadEpochs {
  friend auto member_pointer(PlateauBadEpochs tag);
};
template struct PrivateMember<PlateauBadEpochs, &PlateauScheduler::num_bad_epochs>;

struct PlateauCooldown {
  friend auto member_pointer(PlateauCooldown tag);
};
template struct PrivateMember<PlateauCooldown, &PlateauScheduler::cooldown_counter>;

struct PlateauEpoch {
  friend auto member_pointer(PlateauEpoch tag);
};
template struct PrivateMember<PlateauEpoch, &PlateauScheduler::last_epoch>;

namespace {

/// Each field is saved as a float64, which holds any of these types exactly.
class SchedulerState final : public Stateful {
 public:
  using Fields = std::map<std::string, std::variant<unsigned*, int*, float*>>;

  explicit SchedulerState(Fields fields) : fields_(std::move(fields)) {}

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
        fail("Checkpointer", "it is from another kind of scheduler, which has no ", quote(name),
             ".");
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
  Fields fields_;
};

}  // namespace

std::shared_ptr<Stateful> scheduler_state(torch::optim::LRScheduler& scheduler) {
  return std::make_shared<SchedulerState>(
      SchedulerState::Fields{{"step_count", &(scheduler.*member_pointer(SchedulerSteps{}))}});
}

std::shared_ptr<Stateful> scheduler_state(PlateauScheduler& scheduler) {
  return std::make_shared<SchedulerState>(
      SchedulerState::Fields{{"best", &(scheduler.*member_pointer(PlateauBest{}))},
                             {"num_bad_epochs", &(scheduler.*member_pointer(PlateauBadEpochs{}))},
                             {"cooldown_counter", &(scheduler.*member_pointer(PlateauCooldown{}))},
                             {"last_epoch", &(scheduler.*member_pointer(PlateauEpoch{}))}});
}

bool is_scheduler_state(const Stateful& state) {
  return dynamic_cast<const SchedulerState*>(&state) != nullptr;
}

}  // namespace thaw::detail
