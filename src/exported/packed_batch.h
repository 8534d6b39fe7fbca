// The packed positions of one batch, and attention among them.
#pragma once

#include <optional>
#include <vector>

#include <ATen/core/ivalue.h>

#include <thaw/ops/packing.h>

namespace thaw::detail::exported {

class PackedBatch {
 public:
  /// `mask` is [batch, length], and not zero at the positions to compute.
  explicit PackedBatch(const at::Tensor& mask) : mask_(mask.to(at::kBool)), packing_(mask_) {}

  const at::Tensor& mask() const { return mask_; }
  const ops::Packing& packing() const { return packing_; }

  /// scaled_dot_product_attention with these arguments, of which the query, key and value are
  /// packed, as is the result. Undefined where libtorch's, on padded tensors, is the one to use.
  /// `plain_mask` is as in Findings, and false without a mask.
  at::Tensor attend(const std::vector<c10::IValue>& arguments, std::optional<bool> plain_mask);

 private:
  /// The part of an attention mask that is between packed positions, as Projections::bias.
  at::Tensor bias_of(const at::Tensor& attention_mask);

  struct Bias {
    at::Tensor mask;
    int64_t version;
    at::Tensor bias;
  };

  at::Tensor mask_;
  ops::Packing packing_;
  std::optional<ops::Packing> pairs_;
  std::vector<Bias> biases_;  // Of the masks that layers may share.
};

}  // namespace thaw::detail::exported
