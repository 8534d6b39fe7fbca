#include "freeze/cache/rows.h"

#include <algorithm>
#include <limits>

#include <ATen/ATen.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "core/messages.h"

namespace thaw {
namespace {

std::vector<int64_t> to_integers(const at::Tensor& tensor) {
  const at::Tensor values = tensor.to(at::kCPU, at::kLong).contiguous();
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

BatchRows::BatchRows(std::string_view caller, const Examples& examples)
    : caller_(caller), lengths_(examples.ids.size()) {
  const at::Tensor& mask = examples.mask;
  if (!mask.defined()) return;
  if (mask.dim() != 2 || mask.size(0) != size() || mask.size(1) == 0) {
    fail(caller, "the mask has shape ", mask.sizes(), ", but must be [", size(), ", length].");
  }
  padded_length_ = mask.size(1);
  const auto counts = at::arange(1, padded_length_ + 1, mask.options().dtype(at::kLong));
  lengths_ = to_integers((mask.ne(0) * counts).amax(1).clamp_min(1));
}

bool BatchRows::is_batched(const at::Tensor& tensor) const {
  return tensor.defined() && tensor.dim() > 0 && tensor.size(0) == size();
}

int64_t BatchRows::longest(std::span<const int64_t> rows) const {
  int64_t length = 0;
  for (const int64_t row : rows) length = std::max(length, lengths_[row]);
  return length;
}

at::Tensor BatchRows::trim(const at::Tensor& input, int64_t length, bool may_be_mask) const {
  if (padded_length_ == 0 || input.dim() < 2) return input;
  const auto trimmed = [&](const at::Tensor& tensor, int64_t dim) {
    return tensor.size(dim) == padded_length_ ? tensor.narrow(dim, 0, length) : tensor;
  };
  const bool attention_mask = may_be_mask && input.dim() == 4 && input.size(1) == 1;
  return attention_mask ? trimmed(trimmed(input, 2), 3) : trimmed(input, 1);
}

std::vector<at::Tensor> BatchRows::take(const std::vector<at::Tensor>& inputs,
                                        std::span<const int64_t> rows) const {
  std::vector<at::Tensor> taken;
  for (const auto& input : inputs) {
    const bool broadcasts = input.defined() && input.dim() > 0 && input.size(0) == 1;
    if (!is_batched(input) && !broadcasts) {
      taken.push_back(input);
      continue;
    }
    at::Tensor part = trim(input, longest(rows), !taken.empty());
    if (!broadcasts) {
      const auto index = at::tensor(at::IntArrayRef(rows.data(), rows.size()));
      part = part.index_select(0, index.to(part.device()));
    }
    // Kernels choose their path by strides and alignment, so neither may recall the batch.
    taken.push_back(part.clone(input.suggest_memory_format()));
  }
  return taken;
}

uint64_t BatchRows::digest(const at::Tensor& input, int64_t row) const {
  const at::Tensor part = trim(input, lengths_[row], false).select(0, row);
  const uint64_t hash = XXH3_64bits_withSeed(part.sizes().data(), part.dim() * sizeof(int64_t),
                                             static_cast<uint64_t>(lengths_[row]));
  if (!part.is_cpu()) return hash;
  const at::Tensor values = part.contiguous();
  return XXH3_64bits_withSeed(values.const_data_ptr(), values.nbytes(), hash);
}

std::vector<RowPiece> BatchRows::split(const at::Tensor& output,
                                       std::span<const int64_t> rows) const {
  std::vector<RowPiece> pieces(rows.size());
  if (!output.defined()) return pieces;
  if (output.dim() == 0 || output.size(0) != std::ssize(rows)) {
    fail(caller_, "a stage returned shape ", output.sizes(), " for a batch of ", rows.size(),
         ". Its outputs must have the batch as their first dimension.");
  }
  // A floating [batch, n] is features, even where n happens to be the length.
  const bool per_position = padded_length_ > 0 &&
                            output.dim() >= (output.is_floating_point() ? 3 : 2) &&
                            output.size(1) == longest(rows);
  const auto options = output.options().memory_format(output.suggest_memory_format());
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    at::Tensor values = output.narrow(0, i, 1);
    if (per_position) values = values.narrow(1, 0, lengths_[rows[i]]);
    pieces[i] = {values, at::DimVector(values.sizes()), options, per_position};
  }
  return pieces;
}

at::Tensor BatchRows::join(std::span<const RowPiece* const> pieces) {
  const auto batch_shape = [&](const RowPiece* piece) {
    at::DimVector shape = piece->shape;
    if (!shape.empty()) shape[0] = size();
    if (piece->per_position) shape[1] = padded_length_;
    return shape;
  };
  const RowPiece& first = *pieces.front();
  const at::DimVector shape = batch_shape(&first);
  for (const RowPiece* piece : pieces) {
    if (batch_shape(piece) == shape) continue;
    fail(caller_, "a stage gave one row the shape ", at::IntArrayRef(first.shape), " and another ",
         at::IntArrayRef(piece->shape),
         ". Only the second dimension may vary, with the row's length.");
  }
  if (shape.empty()) return {};

  constexpr double nan = std::numeric_limits<double>::quiet_NaN();
  if (std::ranges::none_of(pieces, [](const RowPiece* piece) { return piece->values.defined(); })) {
    const bool fits = placeholder_.defined() && placeholder_.sizes() == at::IntArrayRef(shape) &&
                      placeholder_.dtype() == first.options.dtype() &&
                      placeholder_.device() == first.options.device();
    if (!fits) placeholder_ = at::empty(shape, first.options).fill_(nan);
    return placeholder_.alias();
  }

  at::Tensor batch = at::empty(shape, first.options);
  if (first.per_position) batch.zero_();
  for (int64_t row = 0; row < size(); ++row) {
    const RowPiece& piece = *pieces[row];
    at::Tensor target = batch.narrow(0, row, 1);
    if (piece.per_position) target = target.narrow(1, 0, lengths_[row]);
    if (piece.values.defined()) {
      target.copy_(piece.values);
    } else {
      target.fill_(nan);
    }
  }
  return batch;
}

}  // namespace detail
}  // namespace thaw
