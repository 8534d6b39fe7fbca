// Mixed precision: the scope that Python spells torch.autocast. Each thread has its own setting.
#pragma once

#include <c10/core/DeviceType.h>
#include <c10/core/ScalarType.h>

#include <thaw/core/api.h>

namespace thaw {

/// Until the scope ends, matrix products and the other ops that libtorch lists for `device` run in
/// `dtype`: bfloat16 or float16. float32 turns autocast off. Scopes nest.
///
///     {
///       const thaw::AutocastScope autocast(torch::kCPU, torch::kBFloat16);
///       loss = model->loss(x, targets);
///     }
///     loss.backward();
///
/// A weight is cast each time that it is used, so a scope may also span optimizer steps.
class THAW_API AutocastScope {
 public:
  [[nodiscard]] explicit AutocastScope(c10::DeviceType device,
                                       c10::ScalarType dtype = c10::kBFloat16);
  ~AutocastScope();
  AutocastScope(const AutocastScope&) = delete;
  AutocastScope& operator=(const AutocastScope&) = delete;

 private:
  c10::DeviceType device_;
  bool was_enabled_;
  bool kept_casts_;
  c10::ScalarType previous_dtype_;
};

}  // namespace thaw
