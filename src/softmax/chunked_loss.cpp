#include "softmax/chunked_loss.h"

#include <ATen/ATen.h>

#include "core/matmul.h"
#include "softmax/backend.h"
#include "softmax/row_losses.h"

namespace thaw::detail {
namespace {

/// Chunks of one size, as large as the budget allows.
int64_t rows_per_chunk(int64_t rows, int64_t row_bytes) {
  const int64_t most = std::max<int64_t>(chunk_bytes() / row_bytes, 1);
  const int64_t chunks = std::max<int64_t>((rows + most - 1) / most, 1);
  return (rows + chunks - 1) / chunks;
}

at::Tensor zeros_for_writing(at::IntArrayRef shape, const at::TensorOptions& options) {
  return empty_for_writing(shape, options).zero_();
}

}  // namespace

int64_t& chunk_bytes() {
  thread_local int64_t bytes = 50'000'000;
  return bytes;
}

ChunkedLoss chunked_loss(const LinearLayer& layer, const Objective& objective,
                         const at::Tensor& d_losses, PerOperand<bool> wanted) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const at::TensorOptions sums = layer.x.options().dtype(math_dtype(layer.x));
  const int64_t classes = layer.weight.size(0);
  ChunkedLoss result{.losses = at::zeros(layer.x.size(0), sums)};
  auto& gradients = result.gradients;
  if (wanted.x) gradients.x = zeros_for_writing(layer.x.sizes(), sums);
  if (wanted.weight) gradients.weight = zeros_for_writing(layer.weight.sizes(), sums);
  if (wanted.temperature) gradients.temperature = at::zeros({}, at::kDouble);
  if (wanted.bias) gradients.bias = at::zeros(classes, sums);

  // Ignored rows never reach a product.
  const at::Tensor counted = objective.soft()
                                 ? at::arange(layer.x.size(0), sums.dtype(at::kLong))
                                 : (objective.targets != objective.ignore_index).nonzero().view(-1);
  const at::Tensor weight = layer.weight.to(layer.dtype);
  const at::Tensor bias = layer.bias.defined() ? layer.bias.to(layer.dtype) : layer.bias;
  const int64_t step =
      rows_per_chunk(counted.numel(), classes * static_cast<int64_t>(sums.dtype().itemsize()));
  const at::Tensor buffer = empty_for_writing({step, classes}, weight.options());

  for (int64_t begin = 0; begin < counted.numel(); begin += step) {
    const at::Tensor rows = counted.slice(0, begin, begin + step);
    const at::Tensor x = layer.x.index_select(0, rows).to(layer.dtype);
    at::Tensor logits = buffer.slice(0, 0, rows.numel());
    if (bias.defined()) {
      at::addmm_out(logits, bias, x, weight.t());
    } else {
      at::mm_out(logits, x, weight.t());
    }
    Objective part = objective;
    part.targets = objective.soft() ? objective.targets.slice(0, begin, begin + step)
                                    : objective.targets.index_select(0, rows);
    const RowLosses chunk =
        row_losses(logits, part,
                   {.d_losses = d_losses.defined() ? d_losses.index_select(0, rows) : d_losses,
                    .temperature = wanted.temperature,
                    .may_overwrite_logits = true});
    result.losses.index_copy_(0, rows, chunk.losses);
    if (wanted.temperature) gradients.temperature += chunk.d_temperature;
    if (wanted.bias) gradients.bias += chunk.d_logits.sum(0);
    if (!wanted.x && !wanted.weight) continue;
    const at::Tensor d_logits = chunk.d_logits.to(layer.dtype);
    if (wanted.x)
      gradients.x.index_copy_(0, rows, linear_input_gradient(d_logits, weight).to(sums));
    if (wanted.weight) add_linear_weight_gradient(gradients.weight, d_logits, x);
  }
  return result;
}

}  // namespace thaw::detail
