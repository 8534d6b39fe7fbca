#include <ATen/ops/special_entr.h>
#include <ATen/ops/unique_consecutive.h>

#include <thaw/autofreeze/auto_freezer.h>

#include "core/messages.h"

namespace thaw {

double label_entropy(const at::Tensor& labels) {
  constexpr auto caller = "label_entropy";
  if (!labels.defined() || labels.numel() == 0) detail::fail(caller, "there are no labels.");
  const at::Tensor values = labels.detach().cpu();

  if (at::isIntegralType(values.scalar_type(), /*includeBool=*/false)) {
    const at::Tensor classes = std::get<0>(values.masked_select(values >= 0).sort());
    if (classes.numel() == 0) detail::fail(caller, "all labels are negative, and so left out.");
    const at::Tensor counts =
        std::get<2>(at::unique_consecutive(classes, false, /*return_counts=*/true));
    return at::special_entr(counts.to(at::kDouble) / classes.numel()).sum().item<double>();
  }

  if (!((values >= 0) & (values <= 1)).all().item<bool>()) {
    detail::fail(caller, "labels that are not integers must be from 0 to 1. The baseline of a ",
                 "squared error is the variance of its targets.");
  }
  const int64_t columns = values.dim() < 2 ? 1 : values.size(-1);
  const at::Tensor shares = values.reshape({-1, columns}).mean(0, false, at::kDouble);
  return (at::special_entr(shares) + at::special_entr(1 - shares)).mean().item<double>();
}

}  // namespace thaw
