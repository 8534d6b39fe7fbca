#include "softmax/whole_loss.h"

#include <ATen/ATen.h>

#include "compat/autocast.h"
#include "compat/graph.h"
#include "compat/interceptor.h"
#include "compat/tensor.h"
#include "ops/backend.h"
#include "ops/products.h"
#include "ops/tile_product.h"
#include "softmax/backend.h"
#include "softmax/composite.h"
#include "softmax/row_losses.h"

namespace thaw::detail {
namespace {

/// Whether libtorch's own products are the ones to use. The others round up to 64 rows.
bool takes_blas(const LinearLayer& layer) {
  const bool is_half = layer.dtype == at::kHalf || layer.dtype == at::kBFloat16;
  if (is_half) return false;
  const int64_t rows = layer.x.size(0);
  return rows < 64 ||
         (blas_is_fastest() && !tiles_are_fastest(rows, layer.x.size(1), layer.weight.size(0)));
}

}  // namespace

at::Tensor whole_logits(const LinearLayer& layer) {
  const NoAutocastScope no_autocast;
  const NoInterceptionScope no_interception;
  if (takes_blas(layer)) return blas_product(layer.x, layer.weight.t(), layer.bias);
  return linear_output(cast(layer.x, layer.dtype), cast(layer.weight, layer.dtype),
                       cast(layer.bias, layer.dtype));
}

PerOperand<at::Tensor> whole_gradients(const LinearLayer& layer, const Objective& objective,
                                       const at::Tensor& logits, const at::Tensor& d_loss,
                                       PerOperand<bool> wanted) {
  const NoAutocastScope no_autocast;
  const NoInterceptionScope no_interception;
  const bool is_last = !backward_keeps_graph();
  if (is_last) count_change(logits);  // Should this pass fail, another must not read them.
  const RowLosses rows = row_losses(
      logits, objective,
      {.d_loss = d_loss, .temperature = wanted.temperature, .may_overwrite_logits = is_last});
  PerOperand<at::Tensor> gradients{.temperature = rows.d_temperature};
  if (wanted.bias) gradients.bias = rows.d_logits.sum(0);

  const at::Tensor d_logits = cast(rows.d_logits, layer.dtype);
  if (wanted.x) {
    gradients.x = takes_blas(layer)
                      ? blas_product(d_logits, layer.weight)
                      : linear_input_gradient(d_logits, cast(layer.weight, layer.dtype));
  }
  if (wanted.weight) {
    const auto product = [&](const at::Tensor& x) {
      return takes_blas(layer) ? blas_product(d_logits.t(), x)
                               : linear_weight_gradient(d_logits, cast(x, layer.dtype));
    };
    gradients.weight = product(layer.x);
    // An ignored row has a gradient of zero, but zero times NaN is NaN.
    if (objective.ignored_rows > 0 && layer.x.is_cpu() && !is_all_finite(gradients.weight)) {
      gradients.weight =
          product(without_ignored_rows(layer.x, objective.targets, objective.ignore_index));
    }
  }
  return gradients;
}

}  // namespace thaw::detail
