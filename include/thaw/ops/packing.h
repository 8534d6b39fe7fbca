// Moving between padded tensors, [batch, length, ...], and packed ones, [real tokens, ...].
//
// Whatever treats each token by itself, such as a linear layer or a LayerNorm, gives the same on a
// packed tensor, and spends nothing on the padding. Attention is in ops/attention.h.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <ATen/core/Tensor.h>

#include <thaw/core/api.h>

namespace thaw::ops {

/// Where the real tokens of one batch are. That is known on the host, so that no later call waits
/// for a device.
class THAW_API Packing {
 public:
  /// `mask` is [batch, length], and not zero at the real tokens, wherever they are. `device` is
  /// that of the tensors to pack, by default the mask's. A mask that is neither on the CPU nor from
  /// thaw::to_device is fetched, once.
  explicit Packing(const at::Tensor& mask, std::optional<at::Device> device = std::nullopt);

  /// Rows that are padded on the right to `length`, by default that of the longest.
  static Packing from_lengths(const std::vector<int64_t>& lengths,
                              std::optional<int64_t> length = std::nullopt,
                              at::Device device = at::kCPU);

  /// Both are exact. `unpack` leaves zeros at the padding. Without any padding they are views.
  at::Tensor pack(const at::Tensor& padded) const;
  at::Tensor unpack(const at::Tensor& packed) const;

  int64_t tokens() const { return starts_.back(); }
  /// Row i's tokens are the packed ones from starts[i] up to starts[i + 1].
  const std::vector<int64_t>& row_starts() const { return starts_; }
  /// Of the mask.
  at::IntArrayRef shape() const { return shape_; }
  /// The mask as bool, on the device.
  at::Tensor mask() const;

 private:
  at::DimVector shape_;
  std::vector<int64_t> starts_;
  at::Tensor places_;  // Of the real tokens in the flattened mask, on the device.
};

namespace plain {
/// `mask` is bool.
THAW_API at::Tensor pack(const at::Tensor& padded, const at::Tensor& mask);
THAW_API at::Tensor unpack(const at::Tensor& packed, const at::Tensor& mask);
}  // namespace plain

}  // namespace thaw::ops
