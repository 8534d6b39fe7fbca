// Taking a batch apart into rows without their padding, and putting rows together again.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include <ATen/core/Tensor.h>

#include <thaw/freeze/cache.h>

namespace thaw::detail {

/// One row of one output.
struct RowPiece {
  /// With a first dimension of 1. Undefined if only the shape is kept.
  at::Tensor values;
  /// Empty if the output itself was undefined.
  at::DimVector shape;
  at::TensorOptions options;
  /// Its second dimension runs along the sequence.
  bool per_position = false;
};

class BatchRows {
 public:
  BatchRows(std::string_view caller, const Examples& examples);

  int64_t size() const { return std::ssize(lengths_); }
  bool is_batched(const at::Tensor& tensor) const;

  /// Fresh copies of these rows, cut to the longest among them. Inputs without a batch dimension
  /// are passed on whole.
  std::vector<at::Tensor> take(const std::vector<at::Tensor>& inputs,
                               std::span<const int64_t> rows) const;

  /// A hash of a row's length and shape, and of its values if they are on the CPU.
  uint64_t digest(const at::Tensor& input, int64_t row) const;

  /// A piece for each of `rows`, from an output that was computed on take(inputs, rows).
  std::vector<RowPiece> split(const at::Tensor& output, std::span<const int64_t> rows) const;

  /// From a piece for each row. A piece without values is NaN, and padding beside values is zero.
  at::Tensor join(std::span<const RowPiece* const> pieces);

 private:
  int64_t longest(std::span<const int64_t> rows) const;
  at::Tensor trim(const at::Tensor& input, int64_t length, bool may_be_mask) const;

  std::string_view caller_;
  /// Zero without a mask, as are all the lengths then.
  int64_t padded_length_ = 0;
  std::vector<int64_t> lengths_;
  /// All NaN. One serves every stage of its shape, since no one is meant to read it.
  at::Tensor placeholder_;
};

}  // namespace thaw::detail
