#include "probe/recording.h"

#include "compat/gradient.h"
#include "compat/tensor.h"
#include "core/messages.h"
#include "hooks/hook_list.h"

namespace thaw {
namespace detail {

std::shared_ptr<Capture> Capture::take(const at::Tensor& tensor, const ProbeOptions& options) {
  auto capture = std::make_shared<Capture>();
  if (!tensor.defined()) return capture;
  try {
    capture->keep(tensor, options);
  } catch (...) {
    capture->failure_ = std::current_exception();
  }
  capture->expects_gradient_ = tensor.requires_grad() && at::GradMode::is_enabled();
  if (options.gradients && capture->expects_gradient_) {
    watch_gradient(tensor, [weak = std::weak_ptr(capture), to_cpu = options.to_cpu](
                               const at::Tensor& gradient, bool is_exact) {
      if (const auto alive = weak.lock()) {
        // A copy, because autograd goes on to accumulate into gradients in place.
        auto copy =
            gradient.detach().to(to_cpu ? at::Device(at::kCPU) : gradient.device(),
                                 gradient.scalar_type(), /*non_blocking=*/false, /*copy=*/true);
        const std::lock_guard lock(alive->mutex_);
        alive->gradient_ = std::move(copy);
        alive->gradient_is_exact_ = is_exact;
      }
      return gradient;
    });
  }
  return capture;
}

void Capture::keep(const at::Tensor& tensor, const ProbeOptions& options) {
  at::Tensor value = options.detach ? tensor.detach() : tensor;
  if (options.reduce) {
    // The reduction's backward may need its argument as it is now.
    value = options.reduce(value.requires_grad() ? value.clone() : value);
    if (!value.defined()) fail("probe", "the reduce function returned an undefined tensor.");
  }
  const bool moves = options.to_cpu && !value.is_cpu();
  copy_ = moves ? value.cpu() : value.clone();
  if (!moves && value.is_same(tensor) && tensor.requires_grad()) {
    original_ = tensor;
    original_version_ = version_of(tensor);
  }
}

at::Tensor Capture::value() const {
  if (failure_) std::rethrow_exception(failure_);
  return original_.defined() && version_of(original_) == original_version_ ? original_ : copy_;
}

at::Tensor Capture::gradient() const {
  const std::lock_guard lock(mutex_);
  return gradient_;
}

bool Capture::gradient_is_exact() const {
  const std::lock_guard lock(mutex_);
  return gradient_is_exact_;
}

}  // namespace detail

namespace {

using detail::Capture;
using detail::fail;
using detail::quote;
using detail::Recording;
using Captures = std::vector<std::shared_ptr<Capture>>;

const Recording::Calls& find_calls(const Recording& recording, std::string_view name) {
  const auto& plan = *recording.plan;
  const auto found = plan.target_by_name.find(name);
  if (found == plan.target_by_name.end()) {
    fail("probe", quote(name), " is not probed.", detail::suggest(name, plan.names));
  }
  const auto& calls = recording.targets[found->second];
  const auto& target = plan.targets[found->second];
  if (calls.is_mistaken) {
    fail("probe", detail::describe_module(target.path),
         " is a stock layer, known by its weights, and those have been tied or replaced since it ",
         "was probed. Make the probe after that.");
  }
  if (calls.captures.empty()) {
    fail("probe", detail::describe_module(target.path),
         " has not run in this thread's latest forward.",
         calls.outside_forward ? " It did in the one before: if those are one, use Probe::run."
                               : target.blind_spot);
  }
  return calls;
}

const Capture& only_call(const Recording& recording, std::string_view name, const char* plural) {
  const auto& captures = find_calls(recording, name).captures;
  if (captures.size() > 1) {
    fail("probe", quote(name), " ran ", captures.size(), " times in one forward. Read them with ",
         plural, "(", quote(name), ").");
  }
  return *captures.front();
}

const Captures& every_call(const Recording& recording, std::string_view name) {
  const auto& calls = find_calls(recording, name);
  if (calls.outside_forward) {
    fail("probe", "only the latest call of ", quote(name),
         " was kept, since nothing marked where the forward began. Run it inside Probe::run, or "
         "declare the model with THAW_MODULE.");
  }
  return calls.captures;
}

at::Tensor gradient_of(const Recording& recording, const Capture& capture, std::string_view name) {
  if (!recording.plan->options.gradients) {
    fail("probe", "gradients are kept only by a probe made with {.gradients = true}.");
  }
  if (!capture.expects_gradient()) {
    fail("probe", quote(name),
         " has no gradient: either gradients were off, or nothing before it requires one.");
  }
  auto gradient = capture.gradient();
  if (!gradient.defined()) fail("probe", "no backward has reached ", quote(name), " yet.");
  if (!capture.gradient_is_exact()) fail("probe", quote(name), " ", detail::inexact_gradient);
  return gradient;
}

}  // namespace

at::Tensor Activations::at(std::string_view name) const {
  return only_call(*recording_, name, "calls").value();
}

Tensors Activations::calls(std::string_view name) const {
  Tensors values;
  for (const auto& capture : every_call(*recording_, name)) values.push_back(capture->value());
  return values;
}

at::Tensor Activations::gradient(std::string_view name) const {
  return gradient_of(*recording_, only_call(*recording_, name, "gradients"), name);
}

Tensors Activations::gradients(std::string_view name) const {
  Tensors values;
  for (const auto& capture : every_call(*recording_, name)) {
    values.push_back(gradient_of(*recording_, *capture, name));
  }
  return values;
}

bool Activations::contains(std::string_view name) const {
  const auto& targets = recording_->plan->target_by_name;
  const auto found = targets.find(name);
  return found != targets.end() && !recording_->targets[found->second].captures.empty();
}

std::vector<std::string> Activations::names() const { return recording_->plan->names; }

}  // namespace thaw
