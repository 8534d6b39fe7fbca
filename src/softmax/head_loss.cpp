#include "softmax/head_loss.h"

#include <ATen/ATen.h>

#include <thaw/softmax/softmax.h>

#include "softmax/backend.h"
#include "softmax/checks.h"
#include "softmax/composite.h"
#include "softmax/objective.h"

namespace thaw::detail {
namespace {

bool is_one(const Temperature& temperature) {
  return !temperature.tensor().defined() && temperature.value() == 1;
}

}  // namespace

Interest HeadLoss::interest_in(const torch::nn::Module& module) {
  const auto* owner = dynamic_cast<const HookOwner*>(&module);
  return owner != nullptr && is_hooked(*owner) ? owner->thaw_hook_site().interest()
                                               : Interest::none;
}

Temperature HeadLoss::temperature(const SoftmaxHeadImpl& head, const Temperature& further) {
  if (is_one(further)) return head.valid_temperature();
  return head.valid_temperature() *
         checked_temperature("SoftmaxHead", further, head.weight.device()).tensor();
}

at::Tensor HeadLoss::fused(const SoftmaxHeadImpl& head, const at::Tensor& x,
                           const at::Tensor& targets, CrossEntropyOptions options) {
  options.temperature = temperature(head, options.temperature);
  return linear_cross_entropy(x, head.weight, head.bias, targets, options);
}

at::Tensor HeadLoss::probabilities(const SoftmaxHeadImpl& head, const at::Tensor& x,
                                   const std::weak_ptr<at::Tensor>& seen) {
  const auto forward = [&head, seen](const at::Tensor& input) {
    if (const auto place = seen.lock()) *place = input;
    const at::Tensor logits = head.logits(input);
    return thaw::softmax(logits.to(math_dtype(logits)), {.temperature = head.valid_temperature()});
  };
  return interest_in(head) == Interest::none ? forward(x) : run_hooked(head, x, forward);
}

at::Tensor HeadLoss::logarithm(const SoftmaxHeadImpl& head, const at::Tensor& x,
                               const at::Tensor& probabilities) {
  constexpr double tiny = 1e-30;
  const at::Tensor p = probabilities.to(math_dtype(probabilities));
  const at::Tensor is_zero = p == 0;
  at::Tensor log_p = p.masked_fill(is_zero, 1).log().masked_fill(is_zero, minus_infinity);
  if (x.defined() && (!p.is_cpu() || (p < tiny).any().item<bool>())) {
    const at::Tensor exact = thaw::log_softmax(head.logits(x).to(p.scalar_type()),
                                               {.temperature = head.valid_temperature()});
    if (exact.sizes() == p.sizes())
      log_p = exact.where((p < tiny) & (exact < std::log(tiny)), log_p);
  }
  return log_p;
}

at::Tensor HeadLoss::after_hooks(const SoftmaxHeadImpl& head, Interest interest,
                                 const at::Tensor& x, const at::Tensor& probabilities,
                                 const at::Tensor& targets, const CrossEntropyOptions& options) {
  if (interest <= Interest::values) return fused(head, x, targets, options);
  constexpr std::string_view caller = "SoftmaxHead::loss";
  check_floats(caller, "what the hooks returned", probabilities);
  Objective::check(caller, probabilities, probabilities.size(-1), targets, options);
  const at::Tensor log_p = logarithm(head, x, probabilities);
  return is_one(options.temperature)
             ? composite_loss(without_ignored_rows(log_p, targets, options.ignore_index), targets,
                              options)
             : composite_cross_entropy(log_p, targets, options);
}

}  // namespace thaw::detail
