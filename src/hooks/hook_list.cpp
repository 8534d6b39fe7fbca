#include "hooks/hook_list.h"

#include <algorithm>
#include <map>

#include <c10/util/ScopeExit.h>

#include <thaw/core/device.h>

#include "compat/gradient.h"
#include "compat/tensor.h"
#include "core/messages.h"
#include "hooks/per_thread.h"
#include "hooks/replay.h"

namespace thaw {
namespace detail {

struct Frame {
  static const Frame& of(const Next& next) { return *next.frame_; }

  Hooks around;
  std::shared_ptr<Invocation> invocation;
};

namespace {

thread_local bool looking = false;

bool runs_at(const Hook& hook, Stage stage) {
  return hook.stage == stage && (is_replaying() ? hook.replaces() : !hook.removed);
}

/// Whether `hook` runs at this stage of this call. If so, it counts as having fired.
bool takes_part(Hook& hook, Stage stage) {
  if (!runs_at(hook, stage)) return false;
  hook.fired.store(true, std::memory_order_relaxed);
  return true;
}

void check_index(const Hook& hook, const Tensors& tensors) {
  if (hook.options.index < tensors.size()) return;
  fail("hook", "tensor ", hook.options.index, " was asked for, but ", describe_module(hook.name),
       hook.stage == Stage::input ? " takes " : " returns ", tensors.size(), ".",
       tensors.empty()
           ? " To see into a struct, give it a thaw::HookFields and make the module hookable."
           : "");
}

void edit_tensors(const Hooks& hooks, Stage stage, const Tensors& inputs, Tensors& tensors) {
  for (const auto& hook : hooks) {
    if (!takes_part(*hook, stage)) continue;
    const auto restore = c10::make_scope_exit([previous = looking] { looking = previous; });
    looking = looking || !hook->replaces();
    const Call call(hook->name, hook->module, inputs);
    if (hook->tensors.takes_one) {
      check_index(*hook, tensors);
      Tensors one = {tensors[hook->options.index]};
      hook->tensors.edit(call, one);
      if (one[0].defined()) tensors[hook->options.index] = one[0];
    } else {
      Tensors all = tensors;
      hook->tensors.edit(call, all);
      for (size_t i = 0; i < std::min(all.size(), tensors.size()); ++i) {
        if (!all[i].defined()) all[i] = tensors[i];
      }
      tensors = std::move(all);
    }
  }
}

/// A tensor that the module only passed on also gets gradients from its other users.
void separate_passed_on(const Hooks& hooks, const Tensors& inputs, Tensors& outputs) {
  for (const auto& hook : hooks) {
    const bool wants_gradient = hook->stage == Stage::gradient || hook->follows_gradient;
    if (!wants_gradient || hook->options.index >= outputs.size()) continue;
    at::Tensor& output = outputs[hook->options.index];
    const auto is_output = [&](const at::Tensor& input) { return input.is_same(output); };
    if (needs_gradient(output) && (output.is_leaf() || std::ranges::any_of(inputs, is_output))) {
      output = output.layout() == at::kStrided ? output.alias() : output.clone();
    }
  }
}

at::Tensor run_gradient_hook(Hook& hook, const at::Tensor& gradient, bool is_exact) {
  if (!is_exact) {
    fail("on_output_gradient", "the output of ", describe_module(hook.name), " ", inexact_gradient);
  }
  hook.fired = true;
  Tensors one = {gradient};
  hook.tensors.edit(Call(hook.name, hook.module, Tensors()), one);
  if (!one[0].defined()) return gradient;
  if (one[0].sizes() != gradient.sizes()) {
    fail("on_output_gradient", "the hook returned shape ", one[0].sizes(),
         " for a gradient of shape ", gradient.sizes(), ".");
  }
  return one[0];
}

void watch_gradients(const Hooks& hooks, const Tensors& outputs) {
  std::map<size_t, std::vector<std::weak_ptr<Hook>>> by_output;
  for (const auto& hook : hooks) {
    if (is_replaying() || !runs_at(*hook, Stage::gradient)) continue;
    check_index(*hook, outputs);
    hook->was_called = true;
    if (needs_gradient(outputs[hook->options.index]))
      by_output[hook->options.index].push_back(hook);
  }
  for (const auto& [index, waiting] : by_output) {
    watch_gradient(outputs[index], [waiting = waiting, device = current_device()](
                                       at::Tensor gradient, bool is_exact) {
      const DeviceScope as_in_forward(device);  // A device's backward has a thread of its own.
      for (const auto& weak : waiting) {
        const auto hook = weak.lock();
        if (hook && !hook->removed) gradient = run_gradient_hook(*hook, gradient, is_exact);
      }
      return gradient;
    });
  }
}

}  // namespace

Interest HookSpec::interest() const {
  if (is_incidental) return stage == Stage::boundary ? Interest::none : Interest::incidental;
  if (stage == Stage::gradient || follows_gradient) return Interest::gradients;
  return replaces() ? Interest::edits : Interest::values;
}

void HookList::add(std::shared_ptr<Hook> hook) {
  const std::lock_guard lock(mutex_);
  auto hooks = std::make_shared<Hooks>(*hooks_);
  const auto place = hook->options.prepend ? hooks->begin() : hooks->end();
  hooks->insert(place, std::move(hook));
  hooks_ = std::move(hooks);
  active_ = true;
}

void HookList::remove(const Hook& hook) {
  std::shared_ptr<const Hooks> old;  // Released after the lock: a hook may own other handles.
  const std::lock_guard lock(mutex_);
  auto hooks = std::make_shared<Hooks>(*hooks_);
  std::erase_if(*hooks, [&](const auto& other) { return other.get() == &hook; });
  active_ = !hooks->empty() || pins_ > 0;
  old = std::exchange(hooks_, std::move(hooks));
}

std::shared_ptr<const Hooks> HookList::snapshot() const {
  const std::lock_guard lock(mutex_);
  return hooks_;
}

Interest HookList::interest() const { return HookRecording::interest_for_call(*this, *snapshot()); }

void HookList::count_pins(int change) {
  const std::lock_guard lock(mutex_);
  pins_ += change;
  active_ = !hooks_->empty() || pins_ > 0;
}

void HookList::run(const std::shared_ptr<Invocation>& invocation) const {
  const auto hooks = HookRecording::hooks_for_call(*this, snapshot());
  if (!hooks->empty()) invocation->name = hooks->front()->name;
  const auto frame = std::make_shared<Frame>(Frame{.invocation = invocation});
  std::vector<std::shared_ptr<void>> scopes;
  for (const auto& hook : *hooks) {
    if (takes_part(*hook, Stage::boundary)) scopes.push_back(hook->enter());
    if (hook->stage == Stage::around) frame->around.push_back(hook);
  }
  Tensors inputs = invocation->take_inputs();
  edit_tensors(*hooks, Stage::input, inputs, inputs);
  Tensors outputs = Next(frame, 0)(inputs);
  separate_passed_on(*hooks, inputs, outputs);
  edit_tensors(*hooks, Stage::output, inputs, outputs);
  separate_passed_on(*hooks, inputs, outputs);
  watch_gradients(*hooks, outputs);
  invocation->finish(outputs);
}

void HookList::run_before(Tensors inputs) const {
  const auto hooks = snapshot();
  for (const auto& hook : *hooks) {
    if (takes_part(*hook, Stage::boundary)) hook->enter();
  }
  edit_tensors(*hooks, Stage::input, inputs, inputs);
}

Tensors HookList::run_after(const Tensors& inputs, Tensors outputs) const {
  const auto hooks = HookRecording::hooks_for_call(*this, snapshot());
  edit_tensors(*hooks, Stage::output, inputs, outputs);
  watch_gradients(*hooks, outputs);
  return outputs;
}

std::string describe_module(const std::string& name) {
  return name.empty() ? "the model" : quote(name);
}

std::weak_ptr<void> this_thread_token() {
  thread_local const auto token = std::make_shared<char>();
  return token;
}

bool is_looking() { return looking; }

}  // namespace detail

Tensors Next::operator()(const Tensors& inputs) const {
  const auto& hooks = frame_->around;
  for (size_t i = position_; i < hooks.size(); ++i) {
    if (detail::takes_part(*hooks[i], detail::Stage::around)) {
      return hooks[i]->around(Call(hooks[i]->name, hooks[i]->module, inputs), Next(frame_, i + 1));
    }
  }
  return frame_->invocation->run(inputs);
}

detail::Invocation& detail::invocation_of(const Next& next) { return *Frame::of(next).invocation; }

}  // namespace thaw
