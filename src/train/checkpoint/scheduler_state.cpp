#include "train/checkpoint/scheduler_state.h"

#include <variant>

#include <ATen/ops/scalar_tensor.h>

#include "compat/members.h"
#include "core/messages.h"

namespace thaw::detail {
namespace {

/// Each field is saved as a float64, which holds any of these types exactly.
class SchedulerState final : public Stateful {
 public:
  explicit SchedulerState(SchedulerFields fields) : fields_(std::move(fields)) {}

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
  SchedulerFields fields_;
};

}  // namespace

std::shared_ptr<Stateful> scheduler_state(torch::optim::LRScheduler& scheduler) {
  return std::make_shared<SchedulerState>(fields_of(scheduler));
}

std::shared_ptr<Stateful> scheduler_state(torch::optim::ReduceLROnPlateauScheduler& scheduler) {
  return std::make_shared<SchedulerState>(fields_of(scheduler));
}

bool is_scheduler_state(const Stateful& state) {
  return dynamic_cast<const SchedulerState*>(&state) != nullptr;
}

}  // namespace thaw::detail
