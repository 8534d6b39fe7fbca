#include "freeze/cache/pass.h"

#include <algorithm>

#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>

#include "compat/deferred.h"
#include "core/digest.h"
#include "hooks/replay.h"

namespace thaw::detail {

CachePass::CachePass(std::shared_ptr<CacheState> state, const Examples& examples,
                     const PassOptions& options)
    : state_(std::move(state)),
      options_(options),
      graph_(options.caller, state_, Batch(options.caller, examples)),
      calls_of_stage_(state_->stages.size()) {
  if (options.checks_padding && graph_.batch().has_padding() && !is_recording())
    padding_check_.watch();
}

Tensors CachePass::serve(const std::shared_ptr<CachePass>& pass, const void* key,
                         const Request& request) {
  using Served = std::pair<std::shared_ptr<CachePass>, size_t>;
  Tensors outputs;
  const auto served = HookRecording::remember<Served>(key, [&] {
    const auto call = pass->plan_call(request, outputs);
    return call ? std::make_shared<Served>(pass, *call) : nullptr;
  });
  if (served) return served->first->hand_on(served->second, request);
  return is_replaying() ? request.run(request.inputs) : outputs;
}

std::optional<size_t> CachePass::plan_call(const Request& request, Tensors& outputs) {
  CachedStage& stage = state_->stages[request.stage];
  ++calls_of_stage_[request.stage];
  const std::string cause = stage.runs_as_usual ? "" : obstacle(request);
  if (stage.runs_as_usual || !cause.empty()) {
    if (!cause.empty())
      state_->warn_once(concat(quote(stage.name), " is not cached while ", cause, "."));
    outputs = request.run(request.inputs);
    return std::nullopt;
  }
  const auto resume = c10::make_scope_exit(
      [&, was = std::exchange(padding_check_.is_paused, true)] { padding_check_.is_paused = was; });
  auto plan = find_plan(request);
  if (!plan) plan = make_plan(request, outputs);
  if (!plan) return std::nullopt;
  return add_call(request, std::move(plan), std::move(outputs));
}

std::string CachePass::obstacle(const Request& request) const {
  if (state_->stages[request.stage].is_watched) return "a hook or a probe is inside it";
  if (request.arguments.is_opaque) return "it takes an argument that cannot be compared";
  const bool trains = std::ranges::any_of(request.inputs, [&](const at::Tensor& input) {
    return needs_gradient(input) && !padding_check_.explains_gradient(input);
  });
  return trains ? "its input needs a gradient" : "";
}

std::shared_ptr<const StagePlan> CachePass::find_plan(const Request& request) {
  CachedStage& stage = state_->stages[request.stage];
  const uint64_t setting = setting_of(request.arguments);
  const auto found = std::ranges::find_if(stage.plans, [&](const auto& plan) {
    return plan->setting == setting && plan->layout.fits(request.inputs, graph_.batch());
  });
  if (found == stage.plans.end()) return nullptr;
  if ((*found)->holds(stage.weights)) return *found;
  stage.plans.erase(found);
  return nullptr;
}

std::shared_ptr<const StagePlan> CachePass::make_plan(const Request& request, Tensors& outputs) {
  const Tensors& inputs = request.inputs;
  CachedStage& stage = state_->stages[request.stage];
  const Batch& batch = graph_.batch();
  const auto has_a_row_for_each_id = [&](const at::Tensor& input) {
    return input.defined() && std::ranges::count(input.sizes(), batch.size()) > 0;
  };
  if (request.stage == 0 && std::ranges::none_of(inputs, has_a_row_for_each_id)) {
    fail(options_.caller, "there are ", batch.size(), " ids, but no input of the first stage has ",
         "a dimension of that size.");
  }
  std::map<size_t, OutputRef> sources;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (const auto source = source_of(inputs[i])) sources[i] = *source;
  }
  for (const auto& [i, source] : sources) fill_deferred(inputs[i], peek(source));
  Examination found = examine_stage(request, stage.weights, batch);
  outputs = std::move(found.outputs);
  if (!found.plan) {
    if (!found.objection.empty()) state_->give_up(stage, found.objection);
    for (const auto& [_, source] : sources) graph_.keep(source);
    padding_check_.mark_inconclusive();
    return nullptr;
  }
  for (const auto& [i, source] : sources) defer(inputs[i], source);
  constexpr size_t most_plans = 1024;  // An argument may be another at each step.
  if (stage.plans.size() == most_plans) stage.plans.pop_back();
  return stage.plans.emplace_back(std::move(found.plan));
}

size_t CachePass::add_call(const Request& request, std::shared_ptr<const StagePlan> plan,
                           Tensors plain_outputs) {
  const Tensors& inputs = request.inputs;
  const StageLayout& layout = plan->layout;
  const bool has_values_at_padding = !layout.pads_with_zeros && graph_.batch().has_padding();
  // A recomputed block would have to follow the same gradients in its replay.
  const bool is_checked = options_.checks_padding && !is_recording();
  StageCall call{
      .run = request.run,
      .stage = request.stage,
      .plan = std::move(plan),
      .place = Digest()
                   .add(request.stage)
                   .add(calls_of_stage_[request.stage])
                   .add(setting_of({}))
                   .add(layout.is_for_one_row)
                   .value(),
      .trims = !has_values_at_padding || is_checked || options_.padding == PaddingUse::ignored};
  const auto has_length = [](const TensorLayout& input) { return !input.length_dims.empty(); };
  keeps_padding_ = keeps_padding_ || !call.trims ||
                   (layout.knows_padding && std::ranges::none_of(layout.inputs, has_length));
  const bool leaves_out = has_values_at_padding && call.trims && options_.on_padding_read;

  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto source = source_of(inputs[i]);
    if (source && graph_.can_link(*source, layout.inputs[i], call.trims)) {
      call.inputs.push_back({.source = source});
      continue;
    }
    fill_deferred(inputs[i]);
    if (needs_gradient(inputs[i])) {
      const Batch& batch = graph_.batch();
      const at::Tensor padding = layout.inputs[i].padding(call.trims ? batch : batch.untrimmed());
      padding_check_.note_use(inputs[i], padding.logical_not());
    }
    StageCall::Input& input = call.inputs.emplace_back();
    if (!inputs[i].defined()) continue;
    input.values = inputs[i].detach().clone();
    input.on_host = inputs[i].is_cpu() ? input.values : host_copies_.of(inputs[i]);
  }

  const bool needs_true_padding =
      has_values_at_padding && is_checked && options_.padding == PaddingUse::unknown;
  if (needs_true_padding && plain_outputs.empty()) {
    const at::NoGradGuard no_grad;
    Tensors whole;
    for (const auto& [values, source, _] : call.inputs) {
      whole.push_back(source ? peek(*source) : values.defined() ? values.clone() : values);
    }
    without_hooks([&] { plain_outputs = call.run(whole); });
  }
  const size_t index = graph_.add(std::move(call));
  if (leaves_out) {
    left_out_[index] = {needs_true_padding ? std::move(plain_outputs) : Tensors(),
                        at::GradMode::is_enabled() && !is_recording()};
  }
  return index;
}

Tensors CachePass::hand_on(size_t call, const Request& request) {
  const StagePlan& plan = *graph_.call(call).plan;
  const Batch& batch = graph_.batch();
  if (request.invocation != nullptr) request.invocation->assume_result_form(plan.result_form);
  Tensors outputs;
  for (size_t i = 0; i < plan.layout.outputs.size(); ++i) {
    const TensorLayout& layout = plan.layout.outputs[i];
    const auto input = plan.layout.returned_inputs[i];
    at::Tensor& output = outputs.emplace_back(input ? request.inputs.at(*input) : at::Tensor());
    if (!layout.is_defined) continue;
    if (!input) {
      const at::DimVector sizes = layout.sizes_for(batch.size(), batch.padded_length);
      output = deferred_tensor(sizes, layout.strides_for(sizes), layout.options, nullptr);
    }
    if (is_deferred(output) &&
        output.strides() == at::IntArrayRef(layout.strides_for(output.sizes()))) {
      defer(output, {call, i});
    } else {
      output.copy_(read({call, i}));
    }
  }
  if (!has_finished_ && request.stage + 1 < calls_of_stage_.size()) return outputs;
  // Of several outputs, the padding check must follow only those that are read.
  const bool waits =
      !has_finished_ && outputs.size() > 1 && options_.checks_padding && left_out_.contains(call);
  for (const auto& output : outputs) {
    if (const auto source = source_of(output)) graph_.keep(*source);
    if (!waits) fill_deferred(output);
  }
  return outputs;
}

std::optional<OutputRef> CachePass::source_of(const at::Tensor& tensor) const {
  const auto found = is_deferred(tensor) ? deferred_.find(identity_of(tensor)) : deferred_.end();
  return found == deferred_.end() ? std::nullopt : std::optional(found->second.source);
}

at::Tensor CachePass::peek(OutputRef output) {
  const auto left_out = left_out_.find(output.call);
  if (left_out == left_out_.end()) return graph_.join(output, {});
  const Tensors& plain = left_out->second.plain_outputs;
  if (!plain.empty()) return graph_.join(output, plain[output.output]);
  // Each row's first position stands in. Zeros could become NaN on their way to being masked.
  const TensorLayout& layout = graph_.call(output.call).plan->layout.outputs[output.output];
  at::Tensor first = graph_.join(output, {});
  for (const int64_t dim : layout.length_dims) first = first.narrow(dim, 0, 1);
  return graph_.join(output, first);
}

at::Tensor CachePass::read(OutputRef output) {
  graph_.keep(output);
  at::Tensor values = peek(output);
  const TensorLayout& layout = graph_.call(output.call).plan->layout.outputs[output.output];
  const auto left_out = left_out_.find(output.call);
  if (left_out == left_out_.end() || !left_out->second.is_followed || layout.length_dims.empty()) {
    return values;
  }
  return padding_check_.follow(values, layout.padding(graph_.batch()));
}

void CachePass::defer(const at::Tensor& tensor, OutputRef output) {
  defer_again(tensor, [self = shared_from_this(), output] { return self->read(output); });
  deferred_.insert_or_assign(identity_of(tensor), Deferred{WeakTensor(tensor), output});
}

PaddingUse CachePass::finish(const Tensors& results) {
  has_finished_ = true;
  padding_check_.stop_watching();
  const size_t followed = padding_check_.size();
  // Those that outlive the forward may be read when the stages can no longer run.
  for (const auto& [_, entry] : deferred_) fill_deferred(at::Tensor(entry.tensor.lock()));
  if (std::ranges::count(calls_of_stage_, 0) == std::ssize(calls_of_stage_)) {
    fail(options_.caller, "the stage ", quote(state_->stages.front().name), " did not run, or was ",
         "called through a cast to its bare Impl, which no hook sees.");
  }
  PaddingUse use = options_.padding;
  if (options_.checks_padding && padding_check_.size() > 0) {
    const PaddingUse found =
        padding_check_.size() > followed ? PaddingUse::read : padding_check_.conclude(results);
    if (found != PaddingUse::unknown) use = found;
  }
  if (options_.padding == PaddingUse::ignored) padding_check_.guard(options_.on_padding_read);
  const auto changed = graph_.is_empty() ? std::nullopt : graph_.commit();
  if (changed && keeps_padding_) {
    state_->warn_once(
        "an example came back in a batch of another length, or with other input. The stages' "
        "padding may be read, so it is computed again. If nothing reads it, set ignore_padding.");
  } else if (changed && !std::exchange(state_->said_changed, true)) {
    state_->warn_once(concat("example ", *changed,
                             " came back with other input, so it is computed ",
                             "again. Ids must be unique across data sets, and input must not be ",
                             "augmented or pass through dropout."));
  }
  return use;
}

}  // namespace thaw::detail
