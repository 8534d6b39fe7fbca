// Taking a tensor apart into the rows of a batch, and putting rows together again.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include <ATen/core/Tensor.h>

#include <thaw/freeze/cache.h>

namespace thaw::detail {

using Rows = std::span<const int64_t>;

struct Batch {
  Batch(std::string_view caller, const Examples& examples);

  int64_t size() const { return std::ssize(ids); }
  int64_t longest(Rows rows) const;
  bool has_padding() const;
  /// The same examples, with their padding counted as a part of them.
  Batch untrimmed() const;

  std::vector<int64_t> ids;
  /// Zero without a mask, as are all the lengths then.
  int64_t padded_length = 0;
  /// Up to each row's last real position.
  std::vector<int64_t> lengths;
};

/// What the dimensions of one input or output of a stage mean, and how it lies in memory.
struct TensorLayout {
  TensorLayout() = default;
  /// At first it is shared by all rows. An undefined tensor has a layout too.
  explicit TensorLayout(const at::Tensor& example);

  /// For so many rows of such a length.
  at::DimVector sizes_for(int64_t rows, int64_t length) const;
  at::DimVector strides_for(at::IntArrayRef shape) const;
  bool fits(const at::Tensor& tensor, const Batch& batch) const;

  /// A view of one row, or of a shared tensor, cut to `length`.
  at::Tensor row(const at::Tensor& tensor, int64_t index, int64_t length) const;
  /// A fresh copy of these rows, cut to the longest among them. `tensor` may be on the host.
  at::Tensor take(const at::Tensor& tensor, const Batch& batch, Rows rows) const;
  /// Lays `pieces` over a copy of `background`, or over zeros if that is undefined.
  at::Tensor join(std::span<const at::Tensor> pieces, int64_t length,
                  const at::Tensor& background = {}) const;
  /// Bools like a whole batch, true where no row has a value.
  at::Tensor padding(const Batch& batch) const;

  bool is_defined = false;
  at::TensorOptions options;
  at::DimVector sizes;
  at::DimVector memory_order;  ///< The dimensions, from the longest stride to the shortest.
  std::optional<int64_t> batch_dim;
  at::DimVector length_dims;
};

}  // namespace thaw::detail
