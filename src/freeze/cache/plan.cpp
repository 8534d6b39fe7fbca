#include "freeze/cache/plan.h"

#include <algorithm>
#include <map>

#include <ATen/core/grad_mode.h>
#include <ATen/ops/stack.h>

#include "compat/autocast.h"
#include "compat/host.h"
#include "compat/interceptor.h"
#include "compat/step_operators.h"
#include "core/digest.h"
#include "freeze/cache/observed_run.h"
#include "hooks/replay.h"

namespace thaw::detail {
namespace {

Tensors detached(Tensors tensors) {
  for (auto& tensor : tensors) {
    if (tensor.defined() && tensor.requires_grad()) tensor = tensor.detach();
  }
  return tensors;
}

/// A member that is pointed at another tensor changes the count of the old one's owners.
/// It is 0 if a capture is gone.
uint64_t stamp_of_reads(const Tensors& weights, const std::vector<WeakTensor>& captures) {
  Digest digest;
  digest.add(weights.size());
  for (const auto& weight : weights) digest.add(weight.use_count());
  for (const auto& weak : captures) {
    const at::Tensor capture(weak.lock());
    if (!capture.defined()) return 0;
    digest.add(capture.use_count()).add(stamp_of({capture}));
  }
  return digest.value();
}

/// One tensor for each device and dtype.
Tensors norms_off_cpu(Tensors tensors, const std::vector<WeakTensor>& captures) {
  for (const auto& weak : captures) tensors.push_back(weak.lock());
  std::map<std::pair<at::DeviceIndex, at::ScalarType>, Tensors> groups;
  for (const auto& tensor : tensors) {
    if (!tensor.defined() || tensor.is_cpu() || !tensor.is_floating_point()) continue;
    groups[{tensor.device().index(), tensor.scalar_type()}].push_back(tensor.detach());
  }
  Tensors norms;
  for (const auto& [_, group] : groups) norms.push_back(at::stack(norms_of(group, 2)));
  return norms;
}

/// Fills in `plan`, or says why not. Both stay empty if this batch cannot show it.
std::string find_plan(const StageRequest& request, const ObservedRun& observed, const Batch& batch,
                      std::shared_ptr<StagePlan>& plan) {
  Invocation* const invocation = request.invocation;
  const std::any form = invocation != nullptr ? invocation->result_form() : std::any();
  if (invocation != nullptr && !form.has_value()) return "it returns something other than tensors";

  const at::NoGradGuard no_grad;
  const bool keeps = keeps_a_tensor(observed.copies, [&](const Tensors& inputs) {
    request.run(inputs);
    if (invocation != nullptr) invocation->assume_result_form(form);
  });
  if (keeps) return "it keeps a tensor that it computes, which something else may read";
  auto [outcome, layout] =
      find_layout(request.run, observed.copies, observed.outputs, batch, observed.layout);
  if (outcome == LayoutSearch::Outcome::mixes_rows) return mixes_its_rows;
  if (outcome == LayoutSearch::Outcome::found) {
    plan = std::make_shared<StagePlan>(StagePlan{.layout = std::move(layout),
                                                 .setting = setting_of(request.arguments),
                                                 .result_form = form,
                                                 .captures = observed.captures,
                                                 .reads_digest = observed.reads_digest});
  }
  return "";
}

}  // namespace

bool StagePlan::holds(const Tensors& weights) const {
  if (stamp == 0 || stamp != stamp_of_reads(weights, captures)) return false;
  if (norms.empty()) return true;
  const Tensors now = norms_off_cpu(weights, captures);
  for (size_t i = 0; i < norms.size(); ++i) {
    check_on_device(norms[i].isclose(now.at(i), 0, 0, /*equal_nan=*/true),
                    "FrozenCache: a frozen weight was written to through data() or a raw pointer. "
                    "Call clear() after that.");
  }
  return true;
}

Examination examine_stage(const StageRequest& request, const Tensors& weights, const Batch& batch) {
  const ObservedRun observed(request.run, detached(request.inputs), weights);
  Examination found{
      .objection = observed.objection,
      .outputs = at::GradMode::is_enabled() ? observed.outputs : detached(observed.outputs)};
  if (!found.objection.empty()) return found;
  without_hooks([&] { found.objection = find_plan(request, observed, batch, found.plan); });
  if (!found.plan) return found;

  found.outputs = copies_of(found.outputs);  // They may be inputs.
  for (size_t i = 0; i < request.inputs.size(); ++i) {
    if (observed.is_written[i]) request.inputs[i].detach().copy_(observed.copies[i]);
  }
  found.plan->norms = norms_off_cpu(weights, found.plan->captures);
  found.plan->stamp = stamp_of_reads(weights, found.plan->captures);
  return found;
}

uint64_t setting_of(const OtherValues& arguments) {
  Digest digest;
  for (const auto& setting : AutocastState::capture().settings) {
    digest.add(setting.enabled ? static_cast<uint64_t>(setting.dtype) + 1 : 0);
  }
  return digest.add(Chain::capture().is_fast).add(arguments.bytes).value();
}

}  // namespace thaw::detail
