#include "train/checkpoint/optimizer_state.h"

#include <unordered_map>
#include <unordered_set>

#include <c10/util/Type.h>
#include <torch/optim.h>

#include <thaw/core/tree.h>

#include "core/messages.h"

namespace thaw::detail {
namespace {

namespace optim = torch::optim;

/// Points into one parameter's state.
struct StateFields {
  struct Moment {
    const char* name;
    at::Tensor* tensor;
    bool needed = true;  // By the next step, given the options of the parameter's group.
  };

  int64_t* step = nullptr;
  std::vector<Moment> moments;
};

StateFields fields_of(optim::SGDParamState& state, const optim::SGDOptions&) {
  return {nullptr, {{"momentum_buffer", &state.momentum_buffer()}}};
}

StateFields fields_of(optim::AdagradParamState& state, const optim::AdagradOptions&) {
  return {&state.step(), {{"sum", &state.sum()}}};
}

StateFields fields_of(optim::RMSpropParamState& state, const optim::RMSpropOptions& options) {
  return {&state.step(),
          {{"square_avg", &state.square_avg()},
           {"momentum_buffer", &state.momentum_buffer(), options.momentum() > 0},
           {"grad_avg", &state.grad_avg(), options.centered()}}};
}

template <class AdamState, class AdamOptions>
StateFields fields_of(AdamState& state, const AdamOptions& options) {
  return {&state.step(),
          {{"exp_avg", &state.exp_avg()},
           {"exp_avg_sq", &state.exp_avg_sq()},
           {"max_exp_avg_sq", &state.max_exp_avg_sq(), options.amsgrad()}}};
}

struct OptimizerKind {
  std::string_view name;
  bool (*matches)(const optim::Optimizer&);
  std::unique_ptr<optim::OptimizerParamState> (*new_state)();
  StateFields (*fields)(optim::OptimizerParamState&, const optim::OptimizerOptions&);
};

template <class Optimizer, class State, class Options>
constexpr OptimizerKind describe_optimizer(std::string_view name) {
  return {
      name,
      [](const optim::Optimizer& any) { return dynamic_cast<const Optimizer*>(&any) != nullptr; },
      []() -> std::unique_ptr<optim::OptimizerParamState> { return std::make_unique<State>(); },
      [](optim::OptimizerParamState& state, const optim::OptimizerOptions& options) {
        return fields_of(dynamic_cast<State&>(state), dynamic_cast<const Options&>(options));
      }};
}

const OptimizerKind& find_optimizer_kind(std::string_view caller,
                                         const optim::Optimizer& optimizer) {
  using namespace optim;
  static constexpr OptimizerKind kinds[] = {
      describe_optimizer<SGD, SGDParamState, SGDOptions>("SGD"),
      describe_optimizer<Adagrad, AdagradParamState, AdagradOptions>("Adagrad"),
      describe_optimizer<RMSprop, RMSpropParamState, RMSpropOptions>("RMSprop"),
      describe_optimizer<Adam, AdamParamState, AdamOptions>("Adam"),
      describe_optimizer<optim::AdamW, AdamWParamState, optim::AdamWOptions>("AdamW")};
  for (const auto& kind : kinds) {
    if (kind.matches(optimizer)) return kind;
  }
  if (dynamic_cast<const LBFGS*>(&optimizer)) {
    fail(caller, "LBFGS cannot be saved: its history spans all parameters, so it has no state for ",
         "each name.");
  }
  fail(caller, "the optimizer ", c10::demangle(typeid(optimizer).name()),
       " cannot be saved: it derives from none of SGD, Adagrad, RMSprop, Adam and AdamW. Leave it ",
       "out, and keep its state in Progress::tensors.");
}

/// The options of each parameter's group. A parameter that joins a group later has the defaults.
class GroupOptions {
 public:
  explicit GroupOptions(const optim::Optimizer& optimizer) : defaults_(&optimizer.defaults()) {
    for (const auto& group : optimizer.param_groups()) {
      for (const auto& parameter : group.params()) {
        options_[parameter.unsafeGetTensorImpl()] = &group.options();
      }
    }
  }

  const optim::OptimizerOptions& of(const at::Tensor& parameter) const {
    const auto found = options_.find(parameter.unsafeGetTensorImpl());
    return found == options_.end() ? *defaults_ : *found->second;
  }

 private:
  const optim::OptimizerOptions* defaults_;
  std::unordered_map<void*, const optim::OptimizerOptions*> options_;
};

void read_fields(std::string_view caller, const StateDict& saved, const std::string& name,
                 const at::Tensor& parameter, const StateFields& fields) {
  const auto read = [&](const char* field, at::IntArrayRef shape) {
    const auto* tensor = saved.find(name + "/" + field);
    if (tensor && tensor->sizes() != shape) {
      fail(caller, "the checkpoint is from another model: ", quote(field), " of ", quote(name),
           " has the shape ", tensor->sizes(), " there and ", shape, " here.");
    }
    if (!tensor) {
      fail(caller, "the optimizer needs ", quote(field), " of shape ", shape, " for ", quote(name),
           ", which the checkpoint lacks. It was saved from another model or with other options.");
    }
    return *tensor;
  };
  if (fields.step) *fields.step = read("step", {}).item<int64_t>();
  for (const auto& [field, tensor, needed] : fields.moments) {
    if (!needed) continue;
    const auto moment = read(field, parameter.sizes());
    *tensor = at::empty_like(parameter, moment.scalar_type()).copy_(moment);
  }
}

}  // namespace

std::string optimizer_kind(std::string_view caller, const ModuleRef& model,
                           const optim::Optimizer& optimizer) {
  const auto& kind = find_optimizer_kind(caller, optimizer);
  std::unordered_set<void*> named;
  for (const auto& [_, parameter] : named_parameters(model)) {
    named.insert(parameter.unsafeGetTensorImpl());
  }
  for (const auto& group : optimizer.param_groups()) {
    for (const auto& parameter : group.params()) {
      if (named.contains(parameter.unsafeGetTensorImpl())) continue;
      fail(caller, "the optimizer has a tensor of shape ", parameter.sizes(),
           " that is not a parameter of the model, so it has no name to be saved under.");
    }
  }
  return std::string(kind.name);
}

StateDict optimizer_state_dict(std::string_view caller, const ModuleRef& model,
                               const optim::Optimizer& optimizer) {
  const auto& kind = find_optimizer_kind(caller, optimizer);
  StateDict saved;
  std::unordered_set<void*> seen;  // A tied parameter is saved under its first name.
  for (const auto& [name, parameter] : named_parameters(model)) {
    const auto state = optimizer.state().find(parameter.unsafeGetTensorImpl());
    if (state == optimizer.state().end() || !seen.insert(state->first).second) continue;
    const auto fields = kind.fields(*state->second, optimizer.defaults());
    if (fields.step) saved.insert(name + "/step", at::scalar_tensor(*fields.step, at::kLong));
    for (const auto& moment : fields.moments) {
      // SGD's momentum is as sparse as the first gradient was.
      if (moment.tensor->defined())
        saved.insert(name + "/" + moment.name, moment.tensor->to_dense());
    }
  }
  return saved;
}

OptimizerStates read_optimizer_states(std::string_view caller, const ModuleRef& model,
                                      const optim::Optimizer& optimizer, const StateDict& saved) {
  const auto& kind = find_optimizer_kind(caller, optimizer);
  std::unordered_set<std::string> has_state;
  for (const auto& [key, _] : saved) has_state.insert(key.substr(0, key.rfind('/')));

  const GroupOptions options(optimizer);
  OptimizerStates states;
  for (const auto& [name, parameter] : named_parameters(model)) {
    if (!has_state.contains(name)) continue;
    auto& state = states[parameter.unsafeGetTensorImpl()] = kind.new_state();
    read_fields(caller, saved, name, parameter, kind.fields(*state, options.of(parameter)));
  }
  // Adagrad makes its state in its constructor and cannot step without it.
  if (kind.name == "Adagrad") {
    for (const auto& [parameter, state] : optimizer.state())
      states.emplace(parameter, state->clone());
  }
  return states;
}

}  // namespace thaw::detail
