// Modules, tensors and schedulers as parts of a checkpoint.
#include <memory>
#include <variant>

#include <ATen/core/grad_mode.h>
#include <ATen/ops/scalar_tensor.h>

#include <thaw/core/tree.h>
#include <thaw/train/state_ref.h>

#include "compat/adapter_scale.h"
#include "compat/members.h"
#include "compat/swapped.h"
#include "core/messages.h"
#include "hooks/script_executor.h"
#include "train/checkpoint/parts.h"
#include "train/optim/load_count.h"
#include "weights/plan.h"

namespace thaw {
namespace {

std::optional<std::string> find_dtype_difference(const StateDict& saved, const StateDict& own) {
  for (const auto& [name, tensor] : own) {
    const auto* stored = saved.find(name);
    if (stored && stored->scalar_type() != tensor.scalar_type()) {
      return detail::concat(detail::quote(name), " is ", stored->scalar_type(), " there and ",
                            tensor.scalar_type(), " here");
    }
  }
  return std::nullopt;
}

constexpr auto adapter_scales_key = "adapter_scales";

/// Those of the layers in turn, with each run of equal ones as "2 for 12 layers". Empty without
/// any.
std::string adapter_scales_of(const ModuleRef& model) {
  std::vector<std::pair<double, int64_t>> runs;
  for (const auto& [_, parameter] : named_parameters(model)) {
    const auto* scale = detail::note_on<detail::AdapterScale>(parameter);
    if (scale == nullptr) continue;
    if (runs.empty() || runs.back().first != scale->value) runs.emplace_back(scale->value, 0);
    ++runs.back().second;
  }
  std::string text;
  for (const auto& [scale, layers] : runs) {
    text += detail::concat(text.empty() ? "" : ", ", scale, " for ", layers,
                           layers == 1 ? " layer" : " layers");
  }
  return text;
}

void check_same_adapter(const StateDict& saved, const ModuleRef& model) {
  const auto stored = saved.metadata().find(adapter_scales_key);
  if (stored == saved.metadata().end()) return;
  const std::string own = adapter_scales_of(model);
  if (own.empty()) {
    detail::fail("Checkpointer", "it holds an adapter, and this model has none, or a merged one. ",
                 "Call add_lora first.");
  }
  if (own == stored->second) return;
  detail::fail("Checkpointer", "its adapter is scaled by ", detail::printable(stored->second),
               ", and this model's by ", own, ". Give add_lora the same layers, rank and alpha.");
}

class ModuleState final : public Stateful {
 public:
  /// Takes a TorchScript model off the executor that would make its bits depend on its age.
  explicit ModuleState(ModuleRef model) : model_(std::move(model)) {
    detail::use_simple_executor(model_);
  }

  const ModuleRef& model() const { return model_; }

  StateDict state_dict() const override {
    for (const auto& [_, parameter] : named_parameters(model_)) {
      detail::check_not_swapped("Checkpointer", parameter);
    }
    StateDict state = thaw::state_dict(model_);
    if (const auto scales = adapter_scales_of(model_); !scales.empty()) {
      state.metadata()[adapter_scales_key] = scales;
    }
    return state;
  }

  /// Unlike load_state_dict, it adapts no name and casts nothing.
  Commit prepare_load(const StateDict& saved) override try {
    check_same_adapter(saved, model_);
    if (const auto difference = find_dtype_difference(saved, state_dict())) {
      detail::fail("Checkpointer", "it is from another model: ", *difference, ".");
    }
    return
        [model = model_, commit = detail::prepare_weights(model_, saved, {.adapt_names = false})] {
          commit();
          for (const auto& [_, parameter] : named_parameters(model)) detail::count_load(parameter);
        };
  } catch (const LoadError& error) {
    detail::fail("Checkpointer", "it is from another model: ", error.cause());
  }

 private:
  ModuleRef model_;
};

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

std::optional<std::string> detail::find_model_difference(const StateDict& saved,
                                                         const StateDict& own) {
  for (const auto& [name, tensor] : own) {
    const auto* stored = saved.find(name);
    if (stored == nullptr) return "it has no " + quote(name);
    if (stored->sizes() != tensor.sizes()) {
      return concat(quote(name), " is ", stored->sizes(), " there and ", tensor.sizes(), " here");
    }
  }
  for (const auto& [name, _] : saved) {
    if (!own.contains(name)) return "this one has no " + quote(name);
  }
  return find_dtype_difference(saved, own);
}

bool detail::is_scheduler_state(const Stateful& state) {
  return dynamic_cast<const SchedulerState*>(&state) != nullptr;
}

const ModuleRef* detail::model_of(const Stateful& state) {
  const auto* module = dynamic_cast<const ModuleState*>(&state);
  return module ? &module->model() : nullptr;
}

StateRef::StateRef(Stateful* state) : state_(std::shared_ptr<void>(), not_null(state)) {}

StateRef::StateRef(torch::optim::LRScheduler* scheduler)
    : state_(std::make_shared<SchedulerState>(detail::fields_of(*not_null(scheduler)))) {}

StateRef::StateRef(torch::optim::ReduceLROnPlateauScheduler* scheduler)
    : state_(std::make_shared<SchedulerState>(detail::fields_of(*not_null(scheduler)))) {}

StateRef::StateRef(at::Tensor* tensor) : state_(std::make_shared<TensorState>(not_null(tensor))) {}

std::shared_ptr<Stateful> StateRef::module_state(const ModuleRef& model) {
  return std::make_shared<ModuleState>(model);
}

}  // namespace thaw
