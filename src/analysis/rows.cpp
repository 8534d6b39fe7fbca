#include "analysis/rows.h"

#include <ATen/ops/addmm.h>

#include "core/messages.h"

namespace thaw::detail {

at::Tensor to_rows(std::string_view caller, std::string_view noun, const at::Tensor& batch,
                   const RunningMean& earlier, int64_t dim) {
  if (!batch.defined()) fail(caller, "the tensor of ", noun, " is undefined");
  if (batch.layout() != at::kStrided || batch.is_nested() || batch.is_complex() ||
      batch.is_quantized() || batch.is_meta()) {
    fail(caller, "the ", noun, " must be a dense tensor of real numbers");
  }
  if (dim < -batch.dim() || dim >= batch.dim() || batch.size(dim) == 0) {
    fail(caller, "the ", noun, " have shape ", batch.sizes(), ", with nothing in dimension ", dim);
  }
  const int64_t width = batch.size(dim);
  const at::Tensor& mean = earlier.mean();
  if (mean.defined() && mean.size(0) != width) {
    fail(caller, "the ", noun, " are ", width, " wide, but earlier ones were ", mean.size(0));
  }
  return batch.detach()
      .movedim(dim, -1)
      .reshape({-1, width})
      .to(mean.defined() ? mean.device() : batch.device(), at::kDouble);
}

at::Tensor to_product_rows(std::string_view caller, std::string_view noun, const at::Tensor& batch,
                           const RunningMean& earlier) {
  at::Tensor rows = to_rows(caller, noun, batch, earlier);
  if (rows.size(1) > max_features) {
    fail(caller, "the ", noun, " are ", with_commas(rows.size(1)), " wide and the limit is ",
         with_commas(max_features), ". Pool them first");
  }
  if (!rows.isfinite().all().item<bool>()) fail(caller, "the ", noun, " hold a NaN or an infinity");
  return rows;
}

at::Tensor add_product(const at::Tensor& sum, const at::Tensor& a, const at::Tensor& b) {
  return sum.defined() ? at::addmm(sum, a.t(), b) : a.t().mm(b);
}

}  // namespace thaw::detail
