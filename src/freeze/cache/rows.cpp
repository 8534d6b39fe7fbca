#include "freeze/cache/rows.h"

#include <algorithm>
#include <numeric>

#include <ATen/ATen.h>

#include "compat/host.h"
#include "core/messages.h"

namespace thaw {
namespace {

std::vector<int64_t> to_integers(const at::Tensor& tensor) {
  const at::Tensor values = detail::fetch_to_host(tensor).to(at::kLong).contiguous();
  const auto* first = values.data_ptr<int64_t>();
  return {first, first + values.numel()};
}

}  // namespace

Examples::Examples(const at::Tensor& ids, at::Tensor mask) : mask(std::move(mask)) {
  if (!ids.defined() || ids.dim() != 1 || !at::isIntegralType(ids.scalar_type(), false)) {
    detail::fail("Examples",
                 "the ids must be a one-dimensional tensor of integers, one for each row.");
  }
  this->ids = to_integers(ids);
}

namespace detail {

Batch::Batch(std::string_view caller, const Examples& examples)
    : ids(examples.ids), lengths(ids.size()) {
  const at::Tensor mask = fetch_to_host(examples.mask);
  if (!mask.defined()) return;
  if (mask.dim() != 2 || mask.size(0) != size() || mask.size(1) == 0) {
    fail(caller, "the mask has shape ", mask.sizes(), ", but must be [", size(), ", length].");
  }
  padded_length = mask.size(1);
  const auto counts = at::arange(1, padded_length + 1, mask.options().dtype(at::kLong));
  lengths = to_integers((mask.ne(0) * counts).amax(1).clamp_min(1));
}

int64_t Batch::longest(Rows rows) const {
  int64_t length = 0;
  for (const int64_t row : rows) length = std::max(length, lengths[row]);
  return length;
}

bool Batch::has_padding() const { return std::ranges::min(lengths) < padded_length; }

Batch Batch::untrimmed() const {
  Batch whole = *this;
  std::ranges::fill(whole.lengths, padded_length);
  return whole;
}

TensorLayout::TensorLayout(const at::Tensor& example) : is_defined(example.defined()) {
  if (!is_defined) return;
  options = example.options();
  sizes = example.sizes();
  memory_order.resize(sizes.size());
  std::iota(memory_order.begin(), memory_order.end(), 0);
  // The strides of an expanded tensor say nothing.
  if (example.is_contiguous() || !example.is_non_overlapping_and_dense()) return;
  std::ranges::stable_sort(memory_order, std::greater(),
                           [&](int64_t dim) { return example.stride(dim); });
}

at::DimVector TensorLayout::sizes_for(int64_t rows, int64_t length) const {
  at::DimVector shape = sizes;
  if (batch_dim) shape[*batch_dim] = rows;
  for (const int64_t dim : length_dims) shape[dim] = length;
  return shape;
}

at::DimVector TensorLayout::strides_for(at::IntArrayRef shape) const {
  at::DimVector strides(shape.size());
  int64_t stride = 1;
  for (size_t i = shape.size(); i-- > 0;) {
    strides[memory_order[i]] = stride;
    stride *= std::max<int64_t>(shape[memory_order[i]], 1);
  }
  return strides;
}

bool TensorLayout::fits(const at::Tensor& tensor, const Batch& batch) const {
  if (!is_defined || !tensor.defined()) return is_defined == tensor.defined();
  return tensor.dtype() == options.dtype() && tensor.device() == options.device() &&
         tensor.sizes() == at::IntArrayRef(sizes_for(batch.size(), batch.padded_length));
}

at::Tensor TensorLayout::row(const at::Tensor& tensor, int64_t index, int64_t length) const {
  at::DimVector shape(tensor.sizes());
  if (batch_dim) shape[*batch_dim] = 1;
  for (const int64_t dim : length_dims) shape[dim] = length;
  const int64_t offset = batch_dim ? index * tensor.stride(*batch_dim) : 0;
  return tensor.as_strided(shape, tensor.strides(), tensor.storage_offset() + offset);
}

at::Tensor TensorLayout::take(const at::Tensor& tensor, const Batch& batch, Rows rows) const {
  if (!is_defined) return {};
  if (tensor.is_cpu() && !options.device().is_cpu()) {
    TensorLayout on_host = *this;
    on_host.options = options.device(at::kCPU);
    return to_device(on_host.take(tensor, batch, rows), options.device());
  }
  const int64_t length = batch.longest(rows);
  std::vector<at::Tensor> pieces;
  for (const int64_t index : batch_dim ? rows : rows.first(1)) {
    pieces.push_back(row(tensor, index, length));
  }
  return join(pieces, length);
}

// Kernels choose their path by strides and alignment, so neither may recall another batch.
at::Tensor TensorLayout::join(std::span<const at::Tensor> pieces, int64_t length,
                              const at::Tensor& background) const {
  const at::DimVector shape = sizes_for(std::ssize(pieces), length);
  at::Tensor joined = at::empty_strided(shape, strides_for(shape), options);
  if (background.defined()) {
    joined.copy_(background);
  } else if (!length_dims.empty()) {
    joined.zero_();
  }
  for (int64_t index = 0; index < std::ssize(pieces); ++index) {
    const at::Tensor& piece = pieces[index];
    row(joined, index, length_dims.empty() ? 0 : piece.size(length_dims.front()))
        .copy_(to_device(piece, joined.device()));
  }
  return joined;
}

at::Tensor TensorLayout::padding(const Batch& batch) const {
  at::Tensor is_padding =
      at::ones(sizes_for(batch.size(), batch.padded_length), options.dtype(at::kBool));
  for (int64_t index = 0; index < batch.size(); ++index) {
    row(is_padding, index, batch.lengths[index]).fill_(false);
  }
  return is_padding;
}

}  // namespace detail
}  // namespace thaw
