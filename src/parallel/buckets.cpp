#include "parallel/buckets.h"

#include <map>

#include <ATen/ops/cat.h>
#include <c10/util/FunctionRef.h>

namespace thaw::detail {
namespace {

struct Bucket {
  at::ScalarType dtype;
  std::vector<at::Tensor> tensors;
  int64_t bytes = 0;
};

std::vector<Bucket> fill_buckets(const std::vector<at::Tensor>& tensors, int64_t bucket_bytes,
                                 bool widen) {
  std::vector<Bucket> buckets;
  std::map<at::ScalarType, size_t> latest;
  for (const auto& tensor : tensors) {
    if (tensor.numel() == 0) continue;
    const auto dtype =
        widen && tensor.scalar_type() != at::kDouble ? at::kFloat : tensor.scalar_type();
    const auto bytes = tensor.numel() * static_cast<int64_t>(at::elementSize(dtype));
    if (!latest.contains(dtype) || buckets[latest[dtype]].bytes + bytes > bucket_bytes) {
      latest[dtype] = buckets.size();
      buckets.push_back({dtype});
    }
    auto& bucket = buckets[latest[dtype]];
    bucket.tensors.push_back(tensor.detach());
    bucket.bytes += bytes;
  }
  return buckets;
}

/// Lets `update` change each bucket in place, and writes what changed back to `tensors`. Returns
/// the bytes of all buckets. They depend only on sizes and dtypes, so every rank has the same ones.
/// With `widen`, floats narrower than float32 go as float32.
int64_t update_in_buckets(const std::vector<at::Tensor>& tensors, int64_t bucket_bytes, bool widen,
                          c10::function_ref<void(const at::Tensor&)> update) {
  int64_t total = 0;
  for (const auto& bucket : fill_buckets(tensors, bucket_bytes, widen)) {
    std::vector<at::Tensor> pieces;
    pieces.reserve(bucket.tensors.size());
    for (const auto& tensor : bucket.tensors) {
      pieces.push_back(tensor.to(at::kCPU, bucket.dtype).contiguous().view(-1));
    }
    const auto flat = pieces.size() == 1 ? pieces.front() : at::cat(pieces);
    update(flat);
    int64_t offset = 0;
    for (const auto& tensor : bucket.tensors) {
      const auto result =
          flat.narrow(0, offset, tensor.numel()).view(tensor.sizes()).to(tensor.options());
      // A needless write to a buffer would empty a FrozenCache.
      if (!result.is_alias_of(tensor) && !result.equal(tensor)) tensor.copy_(result);
      offset += tensor.numel();
    }
    total += bucket.bytes;
  }
  return total;
}

}  // namespace

int64_t sum_gradients(const Transport& ranks, const std::vector<Gradient>& gradients, double share,
                      int64_t bucket_bytes) {
  struct Excerpt {
    at::Tensor whole, rows, values;
  };
  std::vector<Excerpt> excerpts;
  std::vector<at::Tensor> sent;
  int64_t bytes = 0;
  for (const auto& [values, of_table] : gradients) {
    sent.push_back(values);
    // Agreeing on the rows takes a message, which a table that fits in one does not repay.
    if (!of_table || static_cast<int64_t>(values.nbytes()) <= bucket_bytes) continue;
    // any() would first copy the whole table to bools.
    const auto users = values.amax(1).logical_or(values.amin(1)).to(at::kCPU, at::kFloat);
    ranks.sum(users);
    bytes += static_cast<int64_t>(users.nbytes());
    const auto rows = users.nonzero().view(-1).to(values.device());
    if (2 * rows.numel() > users.numel()) continue;  // As when the table is tied to the head.
    sent.back() = values.index_select(0, rows);
    excerpts.push_back({values, rows, sent.back()});
  }
  bytes += update_in_buckets(sent, bucket_bytes, /*widen=*/true,
                             [&](const at::Tensor& flat) { ranks.sum(flat.mul_(share)); });
  for (const auto& [whole, rows, values] : excerpts) whole.index_copy_(0, rows, values);
  return bytes;
}

int64_t broadcast_tensors(const Transport& ranks, const std::vector<at::Tensor>& tensors,
                          int64_t bucket_bytes) {
  return update_in_buckets(tensors, bucket_bytes, /*widen=*/false,
                           [&](const at::Tensor& flat) { ranks.broadcast(flat); });
}

}  // namespace thaw::detail
