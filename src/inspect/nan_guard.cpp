#include <functional>
#include <mutex>
#include <ranges>
#include <utility>

#include <thaw/inspect/nan_guard.h>

#include "compat/gradient.h"
#include "compat/tensor.h"
#include "core/messages.h"
#include "core/paths.h"
#include "core/selection.h"
#include "hooks/per_thread.h"
#include "inspect/watch.h"

namespace thaw {
namespace {

using detail::concat;

/// Such as "2 NaN and 1 infinite of 12 values". Empty if all is well.
std::string count_not_finite(const at::Tensor& tensor, bool allow_negative_infinity) {
  if (!tensor.defined() || tensor.layout() != at::kStrided || tensor.is_nested() ||
      tensor.is_meta() || !(tensor.is_floating_point() || tensor.is_complex())) {
    return "";
  }
  at::Tensor values = tensor.detach();
  if (values.element_size() == 1) values = values.to(at::kFloat);  // float8 has no sum.
  // A sum is much faster than a test of each value, and is finite only if they all are.
  if (values.sum().isfinite().item<bool>()) return "";

  const bool positive_only = allow_negative_infinity && !values.is_complex();
  const auto nans = values.isnan().sum().item<int64_t>();
  const auto infinities =
      (positive_only ? values.isposinf() : values.isinf()).sum().item<int64_t>();
  if (nans + infinities == 0) return "";
  return concat(nans > 0 ? detail::with_commas(nans) + " NaN " : "",
                nans > 0 && infinities > 0 ? "and " : "",
                infinities > 0 ? detail::with_commas(infinities) + " infinite " : "", "of ",
                detail::with_commas(values.numel()), " values");
}

}  // namespace

namespace detail {

/// Remembers the first fault. Hooks on tensors hold it weakly, since a graph may outlive the guard.
class FaultFinder : public std::enable_shared_from_this<FaultFinder> {
 public:
  FaultFinder(const ModuleRef& model, NanGuardOptions options) : options_(std::move(options)) {
    for (const auto& [name, parameter] : named_parameters(model)) {
      if (options_.modules.covers(name)) parameters_.emplace_back(name, WeakTensor(parameter));
    }
  }

  std::optional<NanFault> fault() const {
    const std::lock_guard lock(mutex_);
    return fault_;
  }

  void reset() {
    const std::lock_guard lock(mutex_);
    fault_.reset();
  }

  /// An output can be finite and its derivative not, as that of sqrt is at 0.
  void see_parameter_gradients() {
    for (const auto& [name, weak] : std::views::reverse(parameters_)) {
      const at::Tensor parameter(weak.lock());
      if (fault()) return;
      if (!parameter.defined() || !parameter.grad().defined()) continue;
      const at::Tensor& gradient = parameter.grad();
      const std::string counts = count_not_finite(
          gradient.is_sparse() ? detail::indices_and_values(gradient).second : gradient, false);
      if (counts.empty()) continue;
      report({.module = std::string(parent_path(name)),
              .in_gradient = true,
              .message = concat("the gradient of ", quote(name), " has ", counts,
                                ". It arose in the backward of that layer or of what follows it.",
                                options_.gradients ? "" : " Set `gradients` to see where.")});
    }
  }

  void see_outputs(const Call& call, const Tensors& outputs) {
    if (fault()) return;
    for (size_t i = 0; i < outputs.size(); ++i) {
      const std::string subject =
          concat(outputs.size() == 1 ? "the output" : concat("output ", i), " of ",
                 describe_module(call.name()), " (", call.module_ref().type_name(), ")");
      const std::string counts = count_not_finite(outputs[i], options_.allow_negative_infinity);
      if (!counts.empty()) {
        return report({.module = call.name(),
                       .message = concat(subject, " has ", counts, ".", cause(call, outputs[i]))});
      }
      if (options_.gradients) follow_into_backward(call.name(), subject, outputs[i]);
    }
    last_output_.local() = describe_module(call.name());
    exchange_last_gradient("the loss");
  }

 private:
  std::string exchange_last_gradient(std::string subject) {
    const std::lock_guard lock(mutex_);
    return std::exchange(last_gradient_, std::move(subject));
  }

  std::string cause(const Call& call, const at::Tensor& output) {
    const ModuleRef& module = call.module_ref();
    for (const StateDict& tensors : {named_parameters(module), named_buffers(module)}) {
      for (const auto& [name, tensor] : tensors) {
        const std::string counts = count_not_finite(tensor, options_.allow_negative_infinity);
        if (!counts.empty()) return concat(" Its ", quote(name), " has ", counts, ".");
      }
    }
    for (size_t i = 0; i < call.inputs().size(); ++i) {
      const std::string counts = count_not_finite(call.input(i), options_.allow_negative_infinity);
      if (counts.empty()) continue;
      const std::string& before = last_output_.local();
      return concat(" Its input ", i,
                    call.input(i).is_alias_of(output) ? " is the same memory, and may have had them"
                                                      : " already had " + counts,
                    ": look at the data and at the code before it.",
                    before.empty() ? "" : " The last finite output was that of " + before + ".");
    }
    return " Its inputs and weights show no fault.";
  }

  void follow_into_backward(const std::string& module, const std::string& subject,
                            const at::Tensor& output) {
    // A hook on a leaf, such as a parameter that is returned as it is, would stay for good.
    if (!output.defined() || !output.grad_fn()) return;
    watch_gradient(output, [weak = weak_from_this(), module, subject](const at::Tensor& gradient,
                                                                      bool /*is_exact*/) {
      if (const auto finder = weak.lock()) finder->see_gradient(module, subject, gradient);
      return gradient;
    });
  }

  void see_gradient(const std::string& module, const std::string& subject,
                    const at::Tensor& gradient) {
    if (fault()) return;
    const std::string above = exchange_last_gradient(subject);
    const std::string counts = count_not_finite(gradient, false);
    if (counts.empty()) return;
    report({.module = module,
            .in_gradient = true,
            .message =
                concat("the gradient of ", subject, " has ", counts,
                       ". It arose in the backward of what lies between there and ", above, ".")});
  }

  void report(const NanFault& fault) {
    {
      const std::lock_guard lock(mutex_);
      if (fault_) return;
      fault_ = fault;
    }
    last_output_.local().clear();
    log(LogLevel::warning, fault.message);
  }

  const NanGuardOptions options_;
  std::vector<std::pair<std::string, WeakTensor>> parameters_;
  mutable std::mutex mutex_;
  std::optional<NanFault> fault_;
  // What was last found finite, for messages. An accelerator's backward has a thread of its own.
  PerThread<std::string> last_output_;
  std::string last_gradient_;
};

}  // namespace detail

struct NanGuard::State {
  std::shared_ptr<detail::FaultFinder> finder;
  std::vector<detail::Attachment> hooks;
};

NanGuard::NanGuard(const ModuleRef& model, const NanGuardOptions& options)
    : state_(std::make_unique<State>()) {
  state_->finder = std::make_shared<detail::FaultFinder>(model, options);
  state_->hooks = detail::watch_outputs(
      "NanGuard", model, detail::select_modules("NanGuard", model, options.modules),
      std::bind_front(&detail::FaultFinder::see_outputs, state_->finder), /*is_incidental=*/true);
  if (state_->hooks.empty()) {
    detail::fail("NanGuard", "hooks reach none of the modules that ",
                 detail::quote(options.modules.text()),
                 " selects. Declare them with THAW_MODULE, or use their thaw::nn twins.");
  }
}

NanGuard::NanGuard(NanGuard&&) noexcept = default;
NanGuard& NanGuard::operator=(NanGuard&&) noexcept = default;
NanGuard::~NanGuard() = default;

NanGuard::State& NanGuard::state() const {
  if (!state_) detail::fail("NanGuard", "this guard has been moved from.");
  return *state_;
}

std::optional<NanFault> NanGuard::fault() const {
  state().finder->see_parameter_gradients();
  return state().finder->fault();
}

void NanGuard::check() const {
  if (const auto found = fault()) detail::fail("NanGuard", found->message);
}

void NanGuard::reset() { state().finder->reset(); }

}  // namespace thaw
