#include "exported/model.h"

#include <list>
#include <mutex>
#include <unordered_set>

#include <ATen/ops/scalar_tensor.h>
#include <c10/core/InferenceMode.h>

#include <thaw/core/device.h>
#include <thaw/core/tree.h>
#include <thaw/exported/model.h>

#include "compat/fusion.h"
#include "compat/tree_digest.h"
#include "core/adapter.h"
#include "core/identity.h"
#include "exported/frame.h"
#include "exported/inputs.h"
#include "exported/module.h"
#include "hooks/replay.h"
#include "hooks/router.h"

namespace thaw {
namespace detail::exported {
namespace {

Watch watch_of(const ModuleRef& module) {
  Watch watch = Watch::none;
  for (const auto& hook : hooks_on(module)) {
    const bool edits = hook->replaces() && hook->stage != Stage::gradient;
    watch = std::max(watch, hook->is_incidental            ? Watch::incidental
                            : !edits                       ? Watch::looks
                            : hook->stage == Stage::output ? Watch::edits_outputs
                                                           : Watch::edits_all);
  }
  return watch;
}

class Model final : public ExportedModule<ExportedModelImpl> {
 public:
  Model(const std::shared_ptr<Instance>& instance, Settings settings)
      : ExportedModule(instance, 0), settings_(std::move(settings)) {
    for (size_t i = 1; i < program().modules.size(); ++i) {
      const ModuleInfo& info = program().modules[i];
      instance->modules[info.parent]->register_module(
          std::string(last_segment(info.path)),
          parts_.emplace_back(std::make_shared<ExportedModule<Module>>(instance, i)));
    }
    train(program().was_training.value_or(true));
    tree_ = tree_digest(*this);
  }

  StateDict forward(const StateDict& inputs, const std::vector<std::string>& names) override {
    const std::vector<size_t> chosen = chosen_outputs(program(), names);
    Tensors tensors = ordered_inputs(program(), inputs);
    if (thaw_hook_site().idle()) {
      tensors = run(tensors, chosen);
    } else {
      tensors =
          run_through_hooks(*instance_, 0, std::move(tensors), quote_list(names, SIZE_MAX),
                            [this, chosen](const Tensors& given) { return run(given, chosen); });
    }
    if (tensors.size() != chosen.size()) {
      fail("hook", "the model returns ", chosen.size(), " tensors, but its hooks gave ",
           tensors.size(), ".");
    }
    StateDict outputs;
    for (size_t i = 0; i < chosen.size(); ++i)
      outputs.insert(program().outputs[chosen[i]].name, tensors[i]);
    return outputs;
  }

  at::Tensor forward_last(const StateDict& inputs, const std::string& output,
                          KeyValueCache& cache) override {
    if (!settings_.mask) fail(continuing, "load the model with the option padding_mask.");
    if (std::ranges::any_of(instance_->modules, &Module::is_training)) {
      fail(continuing, "the model must be in eval mode.");
    }
    const std::vector<size_t> chosen = chosen_outputs(program(), {output});
    const auto shape_of = [&](std::optional<ValueId> id) {
      const Shape shape = id ? program().graph.values[*id].shape : Shape();
      return shape.size() < 2 ? Shape() : Shape(shape.begin(), shape.begin() + 2);
    };
    const Shape own = shape_of(program().outputs[chosen[0]].source.value);
    if (own.empty() || own[1] != shape_of(program().inputs[*settings_.mask].value).at(1)) {
      fail(continuing, "the output ", quote(output), " is not [batch, length, ...].");
    }
    const at::NoGradGuard no_gradients;
    const Tensors tensors = converted_inputs(program(), ordered_inputs(program(), inputs),
                                             instance_->device, other_dtype());
    Continuation continuation(cache, this, tensors, *settings_.mask);
    return thaw_hook_site().idle() ? run(tensors, chosen, &continuation)[0]
                                   : continuation.last_of(forward(inputs, {output}).at(output));
  }

  std::vector<std::string> input_names() const override { return names_of(program().inputs); }
  std::vector<std::string> output_names() const override { return names_of(program().outputs); }

  std::shared_ptr<Module> clone(const std::optional<at::Device>& device) const override {
    refuse_adapted("ExportedModel::clone", *this);
    const at::NoGradGuard no_gradients;
    std::unordered_map<const void*, at::Tensor> copies;
    std::vector<at::Tensor> weights;
    for (const at::Tensor& tensor : instance_->weights) {
      at::Tensor& copy = copies[identity_of(tensor)];
      if (!copy.defined()) copy = tensor.clone().set_requires_grad(tensor.requires_grad());
      weights.push_back(copy);
    }
    const auto copy = make_model(instance_->program, std::move(weights), settings_);
    copy->to(device.value_or(instance_->device));
    static_cast<Model&>(*copy).take_modes_of(*this);
    return copy;
  }

 private:
  const Program& program() const { return *instance_->program; }

  template <class Named>
  static std::vector<std::string> names_of(const std::vector<Named>& all) {
    std::vector<std::string> names(all.size());
    std::ranges::transform(all, names.begin(), &Named::name);
    return names;
  }

  void take_modes_of(const Model& other) {
    for (size_t i = 0; i < instance_->modules.size(); ++i) {
      const bool training = other.instance_->modules[i]->is_training();
      if (instance_->modules[i]->is_training() != training) instance_->modules[i]->train(training);
    }
  }

  // How a Cloneable parent fills the model that its reset() has made.
  void clone_(Module& original, const std::optional<at::Device>& device) override {
    refuse_adapted("ExportedModel::clone", original);
    const auto& other = dynamic_cast<const Model&>(original);
    if (&other == this || other.instance_->weights.size() != instance_->weights.size()) {
      fail("ExportedModel::clone", "the parent's reset() must load or clone the same export.");
    }
    instance_->device = device.value_or(other.instance_->device);
    for (size_t i = 0; i < instance_->weights.size(); ++i) {
      const at::Tensor& source = other.instance_->weights[i];
      instance_->weights[i].set_data(source.detach().clone().to(instance_->device));
      instance_->weights[i].set_requires_grad(source.requires_grad());
    }
    take_modes_of(other);
  }

  std::optional<at::ScalarType> other_dtype() const {
    for (const Weight& weight : program().weights) {
      const Value& value = program().graph.values[weight.value];
      const at::ScalarType dtype = instance_->weights[value.weight].scalar_type();
      if (value.is_parameter && dtype != value.dtype) return dtype;
    }
    return std::nullopt;
  }

  /// The mask, if it is given and every input that shares its length has as many rows.
  std::optional<size_t> usable_mask(const Tensors& inputs, const Sizes& sizes) const {
    if (!settings_.mask || inputs[*settings_.mask].numel() == 0) return std::nullopt;
    const auto axes = token_axes(program(), program().inputs[*settings_.mask].value).value();
    const bool agree = std::ranges::all_of(axes.batch, [&](size_t symbol) {
      return !sizes[symbol] || sizes[symbol] == inputs[*settings_.mask].size(0);
    });
    return agree ? settings_.mask : std::nullopt;
  }

  /// On a device, a bias of attention that trains would have to be fetched at every step.
  bool can_survey(const Plan& plan) const {
    return std::ranges::all_of(plan.surveyed_weights, [&](size_t index) {
      const at::Tensor& weight = instance_->weights[index];
      return weight.is_cpu() || !(needs_gradient(weight) || is_adapted(weight));
    });
  }

  std::shared_ptr<const Plan> plan_for(const Request& request) {
    constexpr size_t most_plans = 8;
    const std::scoped_lock lock(plans_mutex_);
    const auto found =
        std::ranges::find_if(plans_, [&](const auto& plan) { return plan->request == request; });
    if (found != plans_.end()) {
      plans_.splice(plans_.begin(), plans_, found);
    } else {
      plans_.push_front(std::make_shared<Plan>(make_plan(program(), request)));
      if (plans_.size() > most_plans) plans_.pop_back();
    }
    return plans_.front();
  }

  void check_model(const Plan& plan) const {
    if (base_tree_digest(*this) != tree_) {
      fail(running, "a module or a parameter has been added, removed or replaced, which the graph ",
           "cannot follow. Change what a module does with thaw::around.");
    }
    for (size_t i = 0; i < program().weights.size(); ++i) {
      const at::IntArrayRef shape = instance_->weights[i].sizes();
      at::DimVector exported;
      for (const auto& size : program().graph.values[program().weights[i].value].shape) {
        exported.push_back(size.size().value_or(-1));
      }
      if (plan.may_grow[i] && !exported.empty() && !shape.empty()) exported[0] = shape[0];
      if (shape == at::IntArrayRef(exported)) continue;
      fail(running, quote(program().weights[i].path), " now has shape ", shape,
           ", and these outputs have ", at::IntArrayRef(exported),
           " built in. Ask for fewer, or export the model again.");
    }
    for (const Node& node : plan.training_only) {
      const std::string& path = program().modules[node.module].path;
      if (instance_->modules[node.module]->is_training() ||
          (settings_.same_in_eval && settings_.same_in_eval->covers(path))) {
        continue;
      }
      fail(
          running, describe_module(path), " is in eval mode, but the export has only what it does ",
          "in training, where it ", node.draws() ? "draws random numbers" : "writes to a buffer",
          " with ", quote(node.name), ". If it does the same in eval mode, name it in the option ",
          "same_in_eval. Otherwise export the model in eval mode too, and load the weights there.");
    }
  }

  /// Attention without dropout looks the same in both modes, and may be all that a model has.
  void warn_of_unknown_mode() const {
    const auto is_attention = [](const Node& node) {
      return node.is({"scaled_dot_product_attention", "bmm"});
    };
    if (std::ranges::none_of(program().graph.nodes, is_attention)) return;
    log(LogLevel::warning,
        "the exported model has no dropout, and nothing shows the mode of its export. ",
        "If that was eval mode, its attention may have lost its dropout. Otherwise ",
        declaring_the_mode, ".");
  }

  Tensors run(const Tensors& given, const std::vector<size_t>& chosen,
              Continuation* continuation = nullptr) {
    if (given.size() != program().inputs.size()) {
      fail("hook", "the model takes ", program().inputs.size(), " tensors, but its hooks gave ",
           given.size(), ".");
    }
    Forward forward{.instance = instance_, .other_dtype = other_dtype()};
    const Tensors inputs =
        converted_inputs(program(), given, instance_->device, forward.other_dtype);
    const Sizes sizes = checked_sizes(program(), inputs);

    Request request{.outputs = chosen, .fast = settings_.fast && can_fuse({})};
    const auto mask = request.fast ? usable_mask(inputs, sizes) : std::nullopt;
    if (mask) request.mask = program().inputs[*mask].value;
    for (const at::Tensor& input : inputs) request.is_given.push_back(input.defined());
    // A replay takes the way of the first run, whatever hooks have come and gone.
    request.watches.resize(program().modules.size());
    const auto watches = HookRecording::remember<std::vector<Watch>>(this, [&] {
      auto now = std::make_shared<std::vector<Watch>>(request.watches);
      for (size_t i = 1; i < now->size(); ++i) {
        if (!instance_->hook_sites[i]->idle()) (*now)[i] = watch_of(instance_->modules[i]);
      }
      return now;
    });
    if (watches) request.watches = *watches;
    forward.plan = plan_for(request);
    if (!can_survey(*forward.plan)) {
      request.mask.reset();
      forward.plan = plan_for(request);
    }
    check_model(*forward.plan);
    if (is_training() && !program().was_training)
      std::call_once(warned_, [&] { warn_of_unknown_mode(); });

    Frame frame(forward, sizes);
    for (size_t i = 0; i < inputs.size(); ++i) frame.set(program().inputs[i].value, inputs[i]);
    if (continuation != nullptr && can_continue(*forward.plan)) {
      return {std::move(frame).run_to_last(*continuation)};
    }
    if (mask && forward.plan->body.packs) {
      forward.findings = std::make_shared<Findings>(Frame(frame).survey(inputs[*mask]));
      frame.pack_by(to_device(forward.findings->live, instance_->device));
    }
    frame.run(forward.plan->body);

    Tensors outputs;
    for (const size_t index : chosen) {
      const Operand& source = program().outputs[index].source;
      const c10::IValue value = source.value ? frame.get(*source.value) : source.constant;
      outputs.push_back(value.isTensor()
                            ? value.toTensor()
                            : at::scalar_tensor(value.toScalar(), value.toScalar().type()));
    }
    return continuation != nullptr ? Tensors{continuation->last_of(outputs[0])} : outputs;
  }

  Settings settings_;
  std::vector<std::shared_ptr<Module>> parts_;
  uint64_t tree_ = 0;
  std::once_flag warned_;
  std::mutex plans_mutex_;
  std::list<std::shared_ptr<const Plan>> plans_;  // The latest first.
};

}  // namespace

std::shared_ptr<ExportedModelImpl> make_model(std::shared_ptr<const Program> program,
                                              std::vector<at::Tensor> weights, Settings settings) {
  const auto instance =
      std::make_shared<Instance>(Instance{std::move(program), std::move(weights)});
  instance->modules.resize(instance->program->modules.size());
  instance->hook_sites.resize(instance->modules.size());
  instance->gradient_memory.resize(instance->weights.size());
  for (auto& memory : instance->gradient_memory) memory = c10::make_intrusive<GradientMemory>();
  return std::make_shared<Model>(instance, std::move(settings));
}

}  // namespace detail::exported

std::vector<at::Tensor> ExportedModelImpl::parameters(bool recurse) const {
  std::vector<at::Tensor> all = Module::parameters(recurse);
  std::unordered_set<const void*> seen;
  std::erase_if(all,
                [&](const at::Tensor& p) { return !seen.insert(detail::identity_of(p)).second; });
  return all;
}

}  // namespace thaw
