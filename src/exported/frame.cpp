#include "exported/frame.h"

#include <ATen/ATen.h>

#include <thaw/core/autocast.h>
#include <thaw/fast/scope.h>
#include <thaw/ops/linear.h>

#include "compat/autocast.h"
#include "compat/host.h"
#include "compat/tensor.h"
#include "core/messages.h"
#include "exported/head_loss.h"
#include "exported/precision.h"
#include "hooks/hook_list.h"

namespace thaw::detail::exported {
namespace {

/// Puts in force what Python had around a node.
class SettingScope {
 public:
  SettingScope(const Node& node, at::Device device) {
    if (node.setting.gradients) gradients_.emplace(*node.setting.gradients);
    const auto dtype = node.setting.autocast;
    if (dtype && dtype != at::ScalarType::Undefined) {
      autocast_.emplace(device.type(), *dtype);
    } else if (dtype || node.keeps_precision) {
      no_autocast_.emplace();
    }
  }

 private:
  std::optional<c10::AutoGradMode> gradients_;
  std::optional<AutocastScope> autocast_;
  std::optional<NoAutocastScope> no_autocast_;
};

/// Python makes this check ahead of the operator, which would put NaN into the statistics.
void check_norm(const Node& node, const std::vector<c10::IValue>& arguments,
                const ModuleInfo& module) {
  const at::Tensor& x = arguments[0].toTensor();
  const int64_t groups = x.size(1) * (node.is({"instance_norm"}) ? x.size(0) : 1);
  if (!arguments[5].toBool() || x.numel() != groups) return;
  fail(running, describe_module(module.path), " is in training mode, where it needs more than one ",
       "value for each channel, but its input has shape ", x.sizes(), ".");
}

bool is_true(const c10::IValue& value) {
  return value.isTensor() ? value.toTensor().is_nonzero()
                          : !value.isNone() && value.toScalar().toBool();
}

c10::IValue do_arithmetic(const Node& node, const std::vector<c10::IValue>& arguments) {
  std::vector<double> numbers;
  numbers.reserve(arguments.size());
  for (const c10::IValue& argument : arguments) numbers.push_back(argument.toScalar().toDouble());
  const at::Scalar result = node.function->apply(numbers);
  if (node.number_kind == c10::TypeKind::IntType) return result.toLong();
  return node.number_kind == c10::TypeKind::BoolType ? c10::IValue(result.toBool()) : result;
}

}  // namespace

c10::IValue Frame::get(ValueId id) {
  const Value& value = forward_.plan->values[id];
  if (value.origin == Value::Origin::weight) {
    const at::Tensor& weight = forward_.instance->weights[value.weight];
    return survey_ ? forward_.instance->host_copies->of(weight) : weight;
  }
  if (value.origin == Value::Origin::size) return value.size.size(sizes_).value();
  if (value.origin == Value::Origin::stand_in) {
    at::DimVector shape;
    for (const Expression& size : value.shape) shape.push_back(size.size(sizes_).value());
    const at::ScalarType dtype = value.dtype.value();
    return at::zeros(
               {}, at::device(device()).dtype(widened(dtype, forward_.other_dtype.value_or(dtype))))
        .expand(shape);
  }
  const auto found = slots_.find(id);
  if (found == slots_.end()) return {};
  Slot& slot = found->second;
  if (survey_ && slot.plain.isTensor()) slot.plain = fetch_to_host(slot.plain.toTensor());
  if (slot.plain.isNone() && slot.packed.defined()) {
    const c10::AutoGradMode for_later_readers(records_gradients_);
    slot.plain = forward_.plan->layouts[id].value().unpack(slot.packed, batch_.value().packing());
    slot.version = version_of(slot.plain.toTensor());
  }
  return slot.plain;
}

at::Tensor Frame::get_packed(ValueId id, const Layout& layout) {
  const auto found = forward_.plan->layouts[id] == layout ? slots_.find(id) : slots_.end();
  if (found == slots_.end()) return layout.pack(get(id).toTensor(), batch_.value().packing());
  Slot& slot = found->second;
  if (slot.plain.isTensor() &&
      (!slot.packed.defined() || slot.version != version_of(slot.plain.toTensor()))) {
    const at::Tensor& padded = slot.plain.toTensor();
    if (padded.is_inference()) return layout.pack(padded, batch_.value().packing());
    const c10::AutoGradMode for_later_readers(records_gradients_);
    slot.packed = layout.pack(padded, batch_.value().packing());
    slot.version = version_of(padded);
  }
  return slot.packed;
}

Frame::Arguments Frame::arguments_of(const Node& node, const PackedForm* form) {
  const auto read = [&](const Operand& operand) -> c10::IValue {
    if (!operand.value) return operand.constant.isDevice() ? device() : operand.constant;
    const Layout* layout = form != nullptr ? form->layout_of(*operand.value) : nullptr;
    return layout != nullptr ? get_packed(*operand.value, *layout) : get(*operand.value);
  };
  Arguments arguments;
  arguments.reserve(node.operands.size());
  for (const Operand& operand : node.operands) {
    Arguments items;
    std::ranges::transform(operand.items, std::back_inserter(items), read);
    c10::IValue argument =
        items.empty() ? read(operand) : c10::ivalue::Tuple::create(std::move(items));
    if (node.op && (argument.isTuple() || (operand.value && argument.isScalar()))) {
      argument = as_argument(argument, node.op->schema().arguments()[arguments.size()]);
    }
    arguments.push_back(std::move(argument));
  }
  return arguments;
}

bool Frame::try_look_up(const Node& node, Arguments& stack) const {
  if (!forward_.plan->request.fast || !node.is({"embedding"})) return false;
  const Value& value = forward_.plan->values[node.operands[0].value.value()];
  if (!value.is_parameter || stack[3].toBool() || stack[4].toBool()) return false;
  const auto& memory = forward_.instance->gradient_memory[value.weight];
  const at::Tensor table = stack[0].toTensor(), ids = stack[1].toTensor();
  if (!takes_look_up(table) || !at::GradMode::is_enabled()) {
    memory->release();
    return false;
  }
  const int64_t padding = stack[2].toInt();
  const at::Tensor rows =
      look_up(table, ids.reshape(-1), padding < 0 ? std::nullopt : std::optional(padding), memory);
  at::DimVector shape(ids.sizes());
  shape.push_back(table.size(1));
  stack = {rows.view(shape)};
  return true;
}

void Frame::compute(const Node& node, Arguments& stack) const {
  switch (node.kind) {
    case Node::Kind::arithmetic:
      stack = {do_arithmetic(node, stack)};
      break;
    case Node::Kind::branch:
      stack = {is_true(stack[0]), !is_true(stack[0])};
      break;
    case Node::Kind::choose:
      stack = {stack[is_true(stack[0]) ? 1 : 2]};
      break;
    case Node::Kind::is_training:
      stack = {forward_.instance->modules[node.module]->is_training()};
      break;
    case Node::Kind::head_loss:
      if (const auto id = node.operands[head_loss::labels].value;
          id && forward_.findings && forward_.findings->labels.contains(*id)) {
        stack[head_loss::labels] = forward_.findings->labels.at(*id);
      }
      stack = {head_loss::run(stack)};
      break;
    default:
      if (!try_look_up(node, stack)) node.op.value().call(stack);
  }
}

std::optional<bool> Frame::plain_mask(const Node& attention) const {
  const auto id = attention.operand("attn_mask")->value;
  if (!id) return false;
  if (!forward_.findings || !forward_.findings->plain_masks.contains(*id)) return std::nullopt;
  return forward_.findings->plain_masks.at(*id);
}

void Frame::compute_packed(const Node& node, const PackedForm& form, Arguments& stack) {
  if (form.run == PackedForm::Run::as_it_is) return compute(node, stack);
  const ops::Packing& packing = batch_.value().packing();
  if (form.run != PackedForm::Run::attention) {
    const at::DimVector shape = form.results[0].sizes(1, packing.tokens());
    const at::Tensor x = stack[0].toTensor();
    stack = {form.run == PackedForm::Run::expand ? x.expand(shape)
             : x.sizes() == shape                ? x
                                                 : x.reshape(shape)};
    return;
  }
  at::Tensor result = continuation_ != nullptr ? continuation_->attend(stack)
                                               : batch_->attend(stack, plain_mask(node));
  if (!result.defined()) {
    for (size_t i = 0; i < 3; ++i)
      stack[i] = form.operands[i].second.unpack(stack[i].toTensor(), packing);
    compute(node, stack);
    result = form.results[0].pack(stack[0].toTensor(), packing);
  }
  stack = {result};
}

void Frame::store(const Step& step, const Arguments& results) {
  const std::vector<ValueId>& ids = step.node.results;
  size_t count = 0;
  const auto store_next = [&](const c10::IValue& result) {
    if (count++ >= ids.size()) return;
    slots_[ids[count - 1]] = step.packed ? Slot{.packed = result.toTensor()} : Slot{result};
  };
  for (const c10::IValue& result : results) {
    if (result.isList()) {
      std::ranges::for_each(result.toListRef(), store_next);
    } else {
      store_next(result);
    }
  }
  if (count != ids.size() && !results.empty() && !ids.empty()) {
    fail(running, quote(step.node.name), " gave ", count, " results, and ", ids.size(),
         " at the export. The graph does not hold for these shapes.");
  }
}

void Frame::run_node(const Step& step) {
  const Node& node = step.node;
  if (node.setting.condition && !is_true(get(*node.setting.condition))) return;
  const Instance& instance = *forward_.instance;
  const SettingScope setting(node, device());
  Arguments stack = arguments_of(node, step.packed ? &*step.packed : nullptr);
  if (step.demand) return survey_.value().add(*step.demand, node, std::move(stack));

  if (node.in_eval != Node::InEval::same && !instance.modules[node.module]->is_training()) {
    if (node.in_eval == Node::InEval::skipped) return store(step, {stack[0]});
    if (node.in_eval == Node::InEval::switched_off) {
      c10::IValue& mode = stack[node.mode_operand];
      mode = mode.isBool() ? c10::IValue(false) : c10::IValue(0.0);
    }
  }
  if (node.is({"batch_norm", "instance_norm"}))
    check_norm(node, stack, instance.program->modules[node.module]);
  if (forward_.other_dtype)
    adapt_precision(node, forward_.plan->values, *forward_.other_dtype, stack);
  step.packed ? compute_packed(node, *step.packed, stack) : compute(node, stack);
  store(step, stack);
}

void Frame::run(std::span<const Step> steps) {
  // The cache computes each row alone, so exact rows would only cost time.
  const ops::ExactRowsScope any_rows(false);
  std::optional<FastScope> fast;
  if (forward_.plan->request.fast) fast.emplace();
  for (const Step& step : steps) {
    if (step.region) {
      run_hooked(step.region);
    } else {
      try {
        run_node(step);
      } catch (c10::Error& error) {
        const auto& path = forward_.instance->program->modules[step.node.module].path;
        error.add_context(concat("in ", step.node.name, " of ", describe_module(path)));
        throw;
      }
    }
    for (const ValueId id : step.dead) slots_.erase(id);
  }
}

at::Tensor Frame::run_to_last(Continuation& continuation) && {
  const Plan& plan = *forward_.plan;
  const std::span<const Step> steps = plan.body.steps;
  const auto attends = [](const Step& step) {
    return step.packed && step.packed->run == PackedForm::Run::attention;
  };
  const auto above = std::find_if(steps.rbegin(), steps.rend(), attends).base();
  continuation_ = &continuation;
  pack_by(continuation.new_positions());
  run({steps.begin(), above});

  // Above the last attention, nothing reads another position.
  const ops::Packing fresh = batch_.value().packing();
  pack_by(continuation.last_positions());
  const ops::Packing& last = batch_.value().packing();
  for (auto& [id, slot] : slots_) {
    if (!slot.packed.defined() || fresh.tokens() == last.tokens()) continue;
    const Layout& layout = plan.layouts[id].value();
    slot.packed = layout.pack(layout.unpack(slot.packed, fresh), last);
  }
  run({above, steps.end()});
  continuation.commit();
  return slots_.at(plan.body.outputs[0]).packed.squeeze(0);
}

Findings Frame::survey(const at::Tensor& mask) && {
  const at::NoGradGuard no_gradients;
  const at::Tensor real = fetch_to_host(mask) != 0;
  const bool is_for_device = !device().is_cpu();
  if (!is_for_device && real.all().item<bool>()) return {real};
  survey_.emplace(real, is_for_device);
  run(forward_.plan->survey);
  return std::move(*survey_).finish();
}

}  // namespace thaw::detail::exported
