#include "softmax/chunked_loss.h"

#include <ATen/ATen.h>

#include "compat/autocast.h"
#include "compat/fusion.h"
#include "compat/graph.h"
#include "ops/products.h"
#include "softmax/backend.h"

namespace thaw::detail {
namespace {

int64_t most_rows(const LinearLayer& layer) {
  const int64_t width = layer.weight.size(0) + 3 * layer.x.size(1);  // the logits, x, and dx twice
  return chunk_bytes() / (width * static_cast<int64_t>(c10::elementSize(math_dtype(layer.x))));
}

/// Chunks of one size, as large as the budget allows. Products are fastest at multiples of 32 rows.
int64_t rows_per_chunk(const LinearLayer& layer, int64_t rows) {
  const auto divide_up = [](int64_t a, int64_t b) { return (a + b - 1) / b; };
  const int64_t most = std::max<int64_t>(most_rows(layer), 1);
  if (rows <= most) return rows;
  const int64_t unit = most < 64 ? 1 : 32;
  const int64_t chunks = divide_up(rows, most / unit * unit);
  return divide_up(rows, chunks * unit) * unit;
}

/// On the CPU a product takes a block of classes at a time. Its library packs or copies operands,
/// and would otherwise need as much memory again as the chunk or the weight.
template <class Body>
void for_each_class_block(const at::Tensor& weight, const Body& body) {
  const int64_t classes = weight.size(0);
  const int64_t width = weight.is_cpu() ? 4096 : classes;
  for (int64_t first = 0; first < classes; first += width) {
    body(first, std::min(width, classes - first));
  }
}

/// Adds a chunk's share to each of `sums` that is defined. `sums.x` has the chunk's rows.
void add_gradients(const PerOperand<at::Tensor>& sums, const RowLosses& chunk, const at::Tensor& x,
                   const LinearLayer& layer) {
  if (sums.temperature.defined()) sums.temperature.add_(chunk.d_temperature);
  for_each_class_block(layer.weight, [&](int64_t first, int64_t count) {
    const at::Tensor exact = chunk.d_logits.narrow(1, first, count);
    if (sums.bias.defined()) sums.bias.narrow(0, first, count).add_(exact.sum(0));
    const at::Tensor d_logits = exact.to(layer.dtype);
    if (sums.x.defined()) {
      const at::Tensor weight = layer.weight.narrow(0, first, count).to(layer.dtype);
      sums.x.add_(linear_input_gradient(d_logits, weight));
    }
    if (sums.weight.defined()) {
      add_linear_weight_gradient(sums.weight.narrow(0, first, count), d_logits, x);
    }
  });
}

}  // namespace

int64_t& chunk_bytes() {
  thread_local int64_t bytes = 36'000'000;
  return bytes;
}

bool fits_one_chunk(const LinearLayer& layer, int64_t rows) { return rows <= most_rows(layer); }

void write_logits(const at::Tensor& logits, const at::Tensor& x, const LinearLayer& layer) {
  for_each_class_block(layer.weight, [&](int64_t first, int64_t count) {
    const at::Tensor weight = layer.weight.narrow(0, first, count).to(layer.dtype);
    const at::Tensor bias =
        layer.bias.defined() ? layer.bias.narrow(0, first, count).to(layer.dtype) : layer.bias;
    write_linear_output(logits.narrow(1, first, count), x, weight, bias);
  });
}

ChunkedLoss chunked_loss(const LinearLayer& layer, const at::Tensor& counted,
                         PerOperand<bool> wanted, LossesOfChunk losses_of) {
  const NoAutocastScope no_autocast;
  const at::TensorOptions exact = layer.x.options().dtype(math_dtype(layer.x));
  const int64_t classes = layer.weight.size(0);
  ChunkedLoss result{.losses = at::zeros(layer.x.size(0), exact)};
  auto& gradients = result.gradients;
  if (wanted.x) gradients.x = empty_for_writing(layer.x.sizes(), exact).zero_();
  if (wanted.weight) gradients.weight = empty_for_writing(layer.weight.sizes(), exact).zero_();
  if (wanted.temperature) gradients.temperature = at::zeros({}, temperature_options(layer.x));
  if (wanted.bias) gradients.bias = at::zeros(classes, exact);

  const int64_t step = rows_per_chunk(layer, counted.numel());
  const at::Tensor buffer = empty_for_writing({step, classes}, exact);

  for (int64_t begin = 0; begin < counted.numel(); begin += step) {
    const at::Tensor rows = counted.slice(0, begin, begin + step);
    const at::Tensor x = layer.x.index_select(0, rows).to(layer.dtype);
    const at::Tensor logits = buffer.slice(0, 0, rows.numel());
    write_logits(logits, x, layer);
    const RowLosses chunk = losses_of(logits, rows);
    result.losses.index_copy_(0, rows, chunk.losses);
    if (!wanted.any()) continue;

    PerOperand<at::Tensor> sums = gradients;
    if (wanted.x) sums.x = at::zeros(x.sizes(), exact);
    add_gradients(sums, chunk, x, layer);
    if (wanted.x) gradients.x.index_copy_(0, rows, sums.x);
  }
  return result;
}

PerOperand<at::Tensor> scale_early_gradients(std::optional<PerOperand<at::Tensor>>& early,
                                             const at::Tensor& d_loss) {
  const bool may_come_again = backward_keeps_graph();
  auto result = early.value_or(PerOperand<at::Tensor>());
  if (!may_come_again) early.reset();
  const at::Tensor scale = in_plain_memory(d_loss);
  const bool is_one = scale.is_cpu() && scale.item<double>() == 1;
  for (at::Tensor* gradient : {&result.x, &result.weight, &result.temperature, &result.bias}) {
    if (gradient->defined() && may_come_again) *gradient = gradient->clone();
    if (gradient->defined() && !is_one) gradient->mul_(moved(scale, gradient->device()));
  }
  return result;
}

}  // namespace thaw::detail
