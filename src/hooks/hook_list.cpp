#include "hooks/hook_list.h"

#include <algorithm>

#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/variable.h>

#include "core/messages.h"
#include "hooks/per_thread.h"
#include "hooks/replay.h"

namespace thaw {
namespace detail {

struct Frame {
  std::shared_ptr<const Hooks> hooks;
  std::shared_ptr<Invocation> invocation;
};

namespace {

thread_local bool replaying = false;
thread_local bool looking = false;

/// Whether `hook` runs at this stage of this call. If so, it counts as having fired.
bool takes_part(Hook& hook, Stage stage) {
  if (hook.stage != stage || hook.removed) return false;
  if (replaying && (stage == Stage::gradient || !hook.replaces())) return false;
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

void watch_gradients(const Hooks& hooks, const Tensors& inputs, Tensors& outputs,
                     bool can_replace) {
  for (const auto& hook : hooks) {
    if (!takes_part(*hook, Stage::gradient)) continue;
    check_index(*hook, outputs);
    at::Tensor& output = outputs[hook->options.index];
    if (!output.defined() || !output.requires_grad() || !at::GradMode::is_enabled()) continue;
    // A tensor that the module only passed on also gets gradients from its other users.
    const bool passed_on =
        output.is_leaf() || output.is_view() ||
        std::ranges::any_of(inputs, [&](const auto& input) { return input.is_same(output); });
    if (passed_on && can_replace) output = output.clone();
    watch_gradient(output, [weak = std::weak_ptr(hook)](const at::Tensor& gradient) {
      const auto alive = weak.lock();
      if (!alive || alive->removed) return gradient;
      Tensors one = {gradient};
      alive->tensors.edit(Call(alive->name, alive->module, Tensors()), one);
      return one[0].defined() ? one[0] : gradient;
    });
  }
}

}  // namespace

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
  active_ = !hooks->empty();
  old = std::exchange(hooks_, std::move(hooks));
}

std::shared_ptr<const Hooks> HookList::snapshot() const {
  const std::lock_guard lock(mutex_);
  return hooks_;
}

void HookList::run(const std::shared_ptr<Invocation>& invocation) const {
  const auto hooks = snapshot();
  if (!hooks->empty()) invocation->name = hooks->front()->name;
  std::vector<std::shared_ptr<void>> scopes;
  for (const auto& hook : *hooks) {
    if (takes_part(*hook, Stage::boundary)) scopes.push_back(hook->enter());
  }
  Tensors inputs = invocation->inputs();
  edit_tensors(*hooks, Stage::input, inputs, inputs);
  Tensors outputs = Next(std::make_shared<Frame>(Frame{hooks, invocation}), 0)(inputs);
  edit_tensors(*hooks, Stage::output, inputs, outputs);
  watch_gradients(*hooks, inputs, outputs, /*can_replace=*/true);
  invocation->finish(outputs);
}

void HookList::look_at_inputs(Tensors inputs) const {
  edit_tensors(*snapshot(), Stage::input, inputs, inputs);
}

void HookList::look_at_outputs(const Tensors& inputs, Tensors outputs) const {
  const auto hooks = snapshot();
  edit_tensors(*hooks, Stage::output, inputs, outputs);
  watch_gradients(*hooks, inputs, outputs, /*can_replace=*/false);
}

void watch_gradient(const at::Tensor& tensor, std::function<at::Tensor(const at::Tensor&)> edit) {
  // An in-place change to a view reroutes its gradient straight to the base, past the view's hooks.
  at::Tensor watched = tensor;
  if (tensor.is_view()) {
    const at::Tensor base(tensor._base());
    if (base.grad_fn() && base.numel() == tensor.numel() && base.dtype() == tensor.dtype() &&
        base.is_contiguous() && tensor.is_contiguous()) {
      watched = base;
    }
  }
  watched.register_hook(
      [edit = std::move(edit), shape = tensor.sizes().vec()](const at::Tensor& gradient) {
        if (!gradient.defined()) return gradient;
        const at::Tensor edited = edit(gradient.reshape(shape));
        if (edited.sizes() != at::IntArrayRef(shape)) {
          fail("on_output_gradient", "the hook returned shape ", edited.sizes(),
               " for a gradient of shape ", at::IntArrayRef(shape), ".");
        }
        return edited.reshape(gradient.sizes());
      });
}

std::string describe_module(const std::string& name) {
  return name.empty() ? "the model" : quote(name);
}

std::weak_ptr<void> this_thread_token() {
  thread_local const auto token = std::make_shared<char>();
  return token;
}

ReplayScope::ReplayScope() : previous_(std::exchange(replaying, true)) {}
ReplayScope::~ReplayScope() { replaying = previous_; }
bool is_replaying() { return replaying; }
bool is_looking() { return looking; }

bool& stage_was_cached() {
  thread_local bool cached = false;
  return cached;
}

}  // namespace detail

Tensors Next::operator()(const Tensors& inputs) const {
  const auto& hooks = *frame_->hooks;
  for (size_t i = position_; i < hooks.size(); ++i) {
    if (detail::takes_part(*hooks[i], detail::Stage::around)) {
      return hooks[i]->around(Call(hooks[i]->name, hooks[i]->module, inputs), Next(frame_, i + 1));
    }
  }
  return frame_->invocation->run(inputs);
}

}  // namespace thaw
